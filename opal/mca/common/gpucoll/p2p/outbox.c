#include "opal/mca/common/gpucoll/p2p/outbox.h"

#include <stdlib.h>
#include <unistd.h>

#include "opal/mca/common/gpucoll/base/spinlock.h"
#include "opal/mca/common/gpucoll/memory/service.h"

/* Memory is touched only as far as slots are out at once. Index 0 ends a list. */
enum { SLOTS = 1 << 17, CLOSING_NAP_US = 200, ATTEMPTS_TO_MAP = 3 };

typedef struct shared {
    _Atomic uint32_t first_listed; /* receivers push, and the sender takes all */
    _Alignas(64) gpucoll_region_t scratch;
    gpucoll_outbox_slot_t slots[SLOTS];
} shared_t;

static gpucoll_outbox_view_t own;
/* For the service thread, which must not wait for the lock of pending.h. */
static gpucoll_spinlock_t offer_lock;
static uint64_t offered_id;
static gpucoll_pages_t scratch_pages;
static gpucoll_slot_lease_t *leases;
static uint32_t first_free;
static uint32_t last_used;
static gpucoll_outbox_view_t *views;

static shared_t *shared_of(const gpucoll_outbox_view_t *view)
{
    return view->slots.memory;
}

static void unmap(gpucoll_outbox_view_t *view)
{
    gpucoll_segment_destroy(&view->slots);
    gpucoll_segment_destroy(&view->scratch);
}

static void set_offered_id(uint64_t id)
{
    gpucoll_spin_lock(&offer_lock);
    offered_id = id;
    gpucoll_spin_unlock(&offer_lock);
}

static void end_declined(gpucoll_region_t place)
{
    gpucoll_spin_lock(&offer_lock);
    if (place.id == offered_id && place.id != 0) {
        gpucoll_outbox_slot_t *slot = &shared_of(&own)->slots[place.address % SLOTS];

        slot->takes = GPUCOLL_TAKES_ALL;
        slot->is_done = true;
        gpucoll_outbox_notify(&own, slot);
    }
    gpucoll_spin_unlock(&offer_lock);
}

static gpucoll_status_t create(void)
{
    GPUCOLL_TRY(gpucoll_segment_create(&own.slots, sizeof(shared_t)));
    GPUCOLL_TRY(
        gpucoll_segment_create(&own.scratch, (size_t)GPUCOLL_MOST_PAGES * GPUCOLL_P2P_EAGER_BYTES));
    own.process = gpucoll_wire_self;
    own.id = own.slots.id;
    scratch_pages = (gpucoll_pages_t){.region = {own.scratch.id, (uint64_t)own.scratch.memory},
                                      .page_bytes = GPUCOLL_P2P_EAGER_BYTES,
                                      .count = GPUCOLL_MOST_PAGES};
    shared_of(&own)->scratch = scratch_pages.region;
    leases = calloc(SLOTS, sizeof *leases);
    if (leases == NULL) {
        return gpucoll_fail_no_memory();
    }
    set_offered_id(own.id);
    gpucoll_service_set_decline_handler(end_declined);
    return GPUCOLL_OK;
}

gpucoll_pages_t *gpucoll_outbox_scratch(void)
{
    if (leases == NULL && create() != GPUCOLL_OK) {
        unmap(&own);
        return NULL;
    }
    return &scratch_pages;
}

gpucoll_outbox_slot_t *gpucoll_outbox_lease(gpucoll_p2p_op_t *op, bool outlasts,
                                            gpucoll_p2p_descriptor_t *descriptor)
{
    if (first_free == 0 && last_used == SLOTS - 1) {
        return NULL;
    }
    const uint32_t index = first_free != 0 ? first_free : ++last_used;
    gpucoll_outbox_slot_t *slot = &shared_of(&own)->slots[index];

    first_free = leases[index].next_free;
    __builtin_prefetch(&shared_of(&own)->slots[first_free], 1);
    leases[index] = (gpucoll_slot_lease_t){.op = op, .peer = op->peer, .outlasts = outlasts};
    /* Its last receiver may still list it, which does no harm. The descriptor publishes these. */
    if (slot->has_failed) {
        slot->has_failed = false;
        slot->failure.status = GPUCOLL_OK;
    }
    atomic_store_explicit(&slot->claim, GPUCOLL_UNCLAIMED, memory_order_relaxed);
    atomic_store_explicit(&slot->is_done, false, memory_order_relaxed);
    atomic_store_explicit(&slot->drained, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->filled, 0, memory_order_relaxed);
    atomic_store_explicit(&slot->is_ready, false, memory_order_relaxed);
    atomic_store_explicit(&slot->is_parked, false, memory_order_relaxed);
    *descriptor = (gpucoll_p2p_descriptor_t){op->block.bytes, own.id, index};
    return slot;
}

static void free_if_done(uint32_t index)
{
    const gpucoll_outbox_slot_t *slot = &shared_of(&own)->slots[index];
    gpucoll_slot_lease_t *lease = &leases[index];

    if (lease->peer == NULL || !slot->is_done) {
        return;
    }
    if (lease->kept.bytes > 0) {
        gpucoll_pages_give_back(&scratch_pages, lease->kept.region.address, lease->kept.bytes);
        lease->peer->unreceived--;
    }
    atomic_store_explicit(&lease->peer->takes, slot->takes, memory_order_relaxed);
    *lease = (gpucoll_slot_lease_t){.next_free = first_free};
    first_free = index;
}

void gpucoll_outbox_release(gpucoll_outbox_slot_t *slot, const gpucoll_piece_t *kept)
{
    const uint32_t index = (uint32_t)(slot - shared_of(&own)->slots);

    leases[index].op = NULL;
    leases[index].kept = kept != NULL ? *kept : (gpucoll_piece_t){0};
    leases[index].peer->unreceived += kept != NULL;
    if (!slot->is_done) {
        slot->is_parked = true;
    }
    free_if_done(index);
}

void gpucoll_outbox_collect(void (*wake)(gpucoll_p2p_op_t *op))
{
    shared_t *shared = shared_of(&own);

    if (shared == NULL || shared->first_listed == 0) {
        return;
    }
    /* The latest comes first. Sends are woken in the order of their receives. */
    uint32_t oldest = 0;

    for (uint32_t index = atomic_exchange(&shared->first_listed, 0), next; index != 0;
         index = next) {
        next = atomic_exchange(&shared->slots[index].next_listed, oldest);
        oldest = index;
    }
    for (uint32_t index = oldest, next; index != 0; index = next) {
        next = shared->slots[index].next_listed;
        shared->slots[index].is_listed = false;
        if (leases[index].op != NULL) {
            wake(leases[index].op);
        } else {
            free_if_done(index);
        }
    }
}

static gpucoll_status_t map(gpucoll_outbox_view_t *view)
{
    GPUCOLL_TRY(gpucoll_segment_attach(&view->slots, view->process, view->id));
    return gpucoll_segment_attach(&view->scratch, view->process, shared_of(view)->scratch.id);
}

/* A process has another outbox in each of its MPI sessions. */
static gpucoll_status_t attach(gpucoll_p2p_peer_t *peer, uint64_t id)
{
    for (peer->outbox = peer->process == own.process && id == own.id ? &own : views;
         peer->outbox != NULL; peer->outbox = peer->outbox->next) {
        if (peer->outbox->process == peer->process && peer->outbox->id == id) {
            return GPUCOLL_OK;
        }
    }
    gpucoll_outbox_view_t *view = malloc(sizeof *view);

    if (view == NULL) {
        return gpucoll_fail_no_memory();
    }
    *view = (gpucoll_outbox_view_t){.next = views, .process = peer->process, .id = id};
    const gpucoll_status_t status = map(view);

    if (status != GPUCOLL_OK) {
        unmap(view);
        free(view);
        return status;
    }
    peer->outbox = views = view;
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_outbox_find(gpucoll_p2p_peer_t *peer,
                                     const gpucoll_p2p_descriptor_t *descriptor,
                                     const gpucoll_outbox_view_t **view,
                                     gpucoll_outbox_slot_t **slot)
{
    for (int attempt = 1; peer->outbox == NULL || peer->outbox->id != descriptor->outbox;
         attempt++) {
        const gpucoll_status_t status = attach(peer, descriptor->outbox);

        GPUCOLL_TRY(attempt < ATTEMPTS_TO_MAP ? GPUCOLL_OK : status);
    }
    *view = peer->outbox;
    *slot = &shared_of(*view)->slots[descriptor->name % SLOTS];
    return GPUCOLL_OK;
}

bool gpucoll_outbox_decline(const gpucoll_p2p_peer_t *peer,
                            const gpucoll_p2p_descriptor_t *descriptor)
{
    gpucoll_message_t message = {.kind = GPUCOLL_MESSAGE_DECLINE,
                                 .region = {descriptor->outbox, descriptor->name}};

    return gpucoll_wire_try_send(peer->process, &message) != GPUCOLL_BUSY;
}

uint64_t gpucoll_outbox_locate(const gpucoll_outbox_view_t *view, const gpucoll_piece_t *piece)
{
    return (uint64_t)view->scratch.memory +
           (piece->region.address - shared_of(view)->scratch.address);
}

void gpucoll_outbox_notify(const gpucoll_outbox_view_t *view, gpucoll_outbox_slot_t *slot)
{
    shared_t *shared = shared_of(view);

    if (!slot->is_parked || atomic_exchange(&slot->is_listed, true)) {
        return;
    }
    uint32_t first = shared->first_listed;

    do {
        atomic_store_explicit(&slot->next_listed, first, memory_order_relaxed);
    } while (!atomic_compare_exchange_weak(&shared->first_listed, &first,
                                           (uint32_t)(slot - shared->slots)));
}

void gpucoll_outbox_close(void)
{
    for (uint32_t index = 1; index <= last_used; index++) {
        const gpucoll_slot_lease_t *lease = &leases[index];

        while (lease->outlasts && lease->kept.bytes > 0 && !shared_of(&own)->slots[index].is_done &&
               lease->peer->process != own.process &&
               gpucoll_wire_check(lease->peer->process, 0) == GPUCOLL_OK) {
            usleep(CLOSING_NAP_US);
        }
    }
    for (gpucoll_outbox_view_t *view; (view = views) != NULL; free(view)) {
        views = view->next;
        unmap(view);
    }
    set_offered_id(0);
    unmap(&own);
    free(leases);
    leases = NULL;
    first_free = last_used = 0;
}

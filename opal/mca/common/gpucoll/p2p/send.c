/*
 * A send offers the program's own buffer if that is lent, which leaves one copy. Otherwise it packs
 * its data into scratch: on the GPU if it is long, and else on the host, where any receiver can
 * read it. It starts on that before the receiver has come, as far as there is room.
 */
#include "opal/mca/common/gpucoll/p2p/send.h"

#include <sys/param.h>

#include "opal/mca/common/gpucoll/base/clock.h"
#include "opal/mca/common/gpucoll/cuda/vmm_range.h"
#include "opal/mca/common/gpucoll/memory/block2d.h"
#include "opal/mca/common/gpucoll/memory/repack.h"
#include "opal/mca/common/gpucoll/p2p/device.h"
#include "opal/mca/common/gpucoll/p2p/pending.h"
#include "opal/mca/common/gpucoll/plan/plan.h"

/* How long an eager send waits for a receiver to spare it the copy to scratch. */
enum { EAGER_OFFER_NS = 100 * GPUCOLL_US };

static bool peer_takes_from_gpu(const gpucoll_p2p_op_t *op)
{
    return op->memory.context != NULL && !op->is_copy &&
           gpucoll_takes_from_gpu(atomic_load_explicit(&op->peer->takes, memory_order_relaxed),
                                  op->block.bytes);
}

/* Makes a buffer over several VMM mappings one allocation, if peers can map it so. */
static bool is_shareable(gpucoll_p2p_op_t *op)
{
    gpucoll_allocation_t *allocation = &op->memory.allocation;
    const gpucoll_span_t span = gpucoll_block_span(&op->block);

    if (allocation->kind != GPUCOLL_MEMORY_PRIVATE) {
        return true;
    }
    const uint64_t id =
        op->block.layout == NULL &&
                !gpucoll_span_holds((gpucoll_span_t){allocation->base, allocation->bytes}, span)
            ? gpucoll_range_around(span.address, span.bytes)
            : 0;

    return id != 0 && gpucoll_allocation_find(span.address, id, allocation);
}

/* The share of its own cost that a mapping would save: a copy, and this message's part of a launch.
 */
static double saving_of(const gpucoll_p2p_op_t *op)
{
    const gpucoll_model_t *model = gpucoll_p2p_pending.settings.model;
    const double launch = gpucoll_plan_mapping_share(model, 2, 0, false);
    const double copy = gpucoll_plan_mapping_share(model, 2, op->block.bytes, false) - launch;

    return (copy + launch / (double)(1 + gpucoll_p2p_pending.moving)) /
           gpucoll_pieces_of(op->memory.allocation.id);
}

static gpucoll_loan_t loan_of(gpucoll_p2p_op_t *op)
{
    const gpucoll_p2p_settings_t *settings = &gpucoll_p2p_pending.settings;
    const gpucoll_allocation_t *allocation = &op->memory.allocation;

    if (!peer_takes_from_gpu(op)) {
        return GPUCOLL_LOAN_DISABLED;
    }
    if (op->memory.memory_type != GPUCOLL_IN_DEVICE ||
        (op->block.layout != NULL && op->block.layout->strides.run_count > 0)) {
        return GPUCOLL_LOAN_IRREGULAR;
    }
    if (op->peer->process == gpucoll_wire_self) {
        return GPUCOLL_LOAN_KEPT;
    }
    if (!settings->map_buffers) {
        return GPUCOLL_LOAN_DISABLED;
    }
    if (!is_shareable(op)) {
        return GPUCOLL_LOAN_PRIVATE;
    }
    if (gpucoll_loans_renew(op->memory.context, allocation->id, 0)) {
        return GPUCOLL_LOAN_KEPT;
    }
    return gpucoll_loan_request(op->memory.context, allocation,
                                op->is_persistent || settings->map_at_once ? 1 : saving_of(op));
}

void gpucoll_p2p_decide_loan(gpucoll_p2p_op_t *op)
{
    op->pieces.loan = loan_of(op);
}

static void give_back_reserved(gpucoll_p2p_op_t *op)
{
    if (op->pieces.reserved != 0) {
        gpucoll_pages_give_back(gpucoll_outbox_scratch(), op->pieces.reserved, op->block.bytes);
        op->pieces.reserved = 0;
    }
}

bool gpucoll_p2p_lease_slot(gpucoll_p2p_op_t *op, bool outlasts,
                            gpucoll_p2p_descriptor_t *descriptor)
{
    gpucoll_p2p_pieces_t *pieces = &op->pieces;
    gpucoll_pages_t *scratch = gpucoll_outbox_scratch();

    pieces->is_eager = op->block.bytes <= GPUCOLL_P2P_EAGER_BYTES && !op->is_synchronous;
    if (scratch == NULL || (pieces->is_eager && (pieces->reserved = gpucoll_pages_take(
                                                     scratch, op->block.bytes, false)) == 0)) {
        return false;
    }
    gpucoll_outbox_slot_t *slot = pieces->slot = gpucoll_outbox_lease(op, outlasts, descriptor);

    if (slot == NULL) {
        give_back_reserved(op);
        return false;
    }
    pieces->is_time_sliced = op->peer->takes == GPUCOLL_TAKES_LONG;
    slot->gpu = op->memory.context != NULL ? op->memory.context->gpu : 0;
    slot->loan = (uint8_t)pieces->loan;
    if (pieces->loan == GPUCOLL_LOAN_RECALLED) {
        slot->recalled_id = op->memory.allocation.id;
    }
    if (op->peer->process == gpucoll_wire_self) {
        slot->context = op->memory.context;
    }
    return true;
}

void gpucoll_p2p_return_slot(gpucoll_p2p_op_t *op)
{
    give_back_reserved(op);
    op->pieces.slot->takes = op->peer->takes;
    op->pieces.slot->is_done = true;
    gpucoll_outbox_release(op->pieces.slot, NULL);
}

static gpucoll_piece_t *piece_at(const gpucoll_p2p_op_t *op, uint32_t number)
{
    return &op->pieces.slot->pieces[number % GPUCOLL_P2P_PIECES];
}

static void give_back_pieces(gpucoll_p2p_op_t *op, uint32_t count)
{
    for (; op->pieces.given_back < count; op->pieces.given_back++) {
        const gpucoll_piece_t *piece = piece_at(op, op->pieces.given_back);
        const bool is_on_host = gpucoll_region_is_segment(piece->region);

        if (is_on_host || op->pieces.loan != GPUCOLL_LOAN_KEPT) {
            gpucoll_pages_give_back(is_on_host ? gpucoll_outbox_scratch() : &op->device->scratch,
                                    piece->region.address, piece->bytes);
        }
    }
}

static const gpucoll_piece_t *add_piece(gpucoll_p2p_op_t *op, gpucoll_region_t region,
                                        uint64_t bytes)
{
    gpucoll_piece_t *piece = piece_at(op, op->pieces.started);

    *piece = (gpucoll_piece_t){region, op->pieces.cursor, bytes};
    op->pieces.cursor += bytes;
    op->pieces.has_offered_gpu |= !gpucoll_region_is_segment(region);
    op->path = gpucoll_piece_path(piece, op->pieces.loan, op->block.bytes);
    gpucoll_p2p_note_step();
    return piece;
}

static void offer_own_buffer(gpucoll_p2p_op_t *op, int64_t now_ns)
{
    gpucoll_outbox_slot_t *slot = op->pieces.slot;
    uint64_t address = op->block.address;

    slot->is_strided = false;
    if (op->block.layout != NULL) {
        const gpucoll_strided_t strided = gpucoll_block_strided(&op->block);

        address = strided.address;
        slot->strides = strided.strides;
        slot->is_strided = strided.strides.piece_bytes != 0;
    }
    add_piece(op, (gpucoll_region_t){op->memory.allocation.id, address}, op->block.bytes);
    gpucoll_p2p_pass_piece(op);
    op->pieces.offered_ns = now_ns;
}

static gpucoll_pages_t *choose_scratch(gpucoll_p2p_op_t *op, gpucoll_claim_t claim, int64_t now_ns)
{
    if (claim != GPUCOLL_CLAIMED_HOST && op->block.bytes > GPUCOLL_P2P_EAGER_BYTES &&
        peer_takes_from_gpu(op)) {
        gpucoll_pages_t *scratch = gpucoll_p2p_device_scratch(op->device, now_ns);

        if (scratch != NULL) {
            return scratch;
        }
        op->fallback_reason = GPUCOLL_ERR_NO_MEMORY;
    }
    return gpucoll_outbox_scratch();
}

/* A piece costs each end a launch. Those in GPU scratch end where those in host scratch may. */
static uint64_t piece_bytes(const gpucoll_p2p_op_t *op, const gpucoll_pages_t *scratch)
{
    enum { BYTES_WORTH_A_LAUNCH = 4 << 20 };

    return MIN(roundup(op->block.bytes / GPUCOLL_P2P_PIECES + 1, BYTES_WORTH_A_LAUNCH),
               gpucoll_pages_longest_run(scratch));
}

/* One piece a round, so that the receiver copies it while the next is packed. */
static void pack_piece(gpucoll_p2p_op_t *op, gpucoll_claim_t claim, int64_t now_ns)
{
    gpucoll_p2p_pieces_t *pieces = &op->pieces;
    gpucoll_pages_t *scratch = choose_scratch(op, claim, now_ns);
    const uint64_t bytes = MIN(op->block.bytes - pieces->cursor, piece_bytes(op, scratch));
    const uint64_t address = pieces->is_eager
                                 ? pieces->reserved
                                 : gpucoll_pages_take(scratch, bytes, claim != GPUCOLL_UNCLAIMED);

    if (address == 0) {
        return;
    }
    const gpucoll_piece_t *piece =
        add_piece(op, (gpucoll_region_t){scratch->region.id, address}, bytes);

    pieces->reserved = 0;
    if (gpucoll_region_is_segment(piece->region)) {
        gpucoll_p2p_copy_host_piece(op, gpucoll_wire_self, piece, address);
    } else {
        gpucoll_p2p_copy_gpu_piece(op, piece, address, NULL);
    }
}

/* An eager send must not wait for its receiver, so it takes its offer back if that is late. */
static gpucoll_claim_t follow_claim(gpucoll_p2p_op_t *op, int64_t now_ns)
{
    gpucoll_p2p_pieces_t *pieces = &op->pieces;
    uint8_t claim = atomic_load_explicit(&pieces->slot->claim, memory_order_acquire);

    if (claim == GPUCOLL_UNCLAIMED && pieces->is_eager && pieces->has_offered_gpu &&
        (now_ns - pieces->offered_ns > EAGER_OFFER_NS || op->peer->unreceived > 0) &&
        atomic_compare_exchange_strong(&pieces->slot->claim, &claim, GPUCOLL_CLAIMED_HOST)) {
        claim = GPUCOLL_CLAIMED_HOST;
    }
    if (claim == GPUCOLL_CLAIMED_HOST && pieces->has_offered_gpu) {
        pieces->has_offered_gpu = false;
        pieces->cursor = 0;
    }
    return claim;
}

/* A receiver looks for a failure after its copies, so the pieces can go at once. */
static bool end(gpucoll_p2p_op_t *op, const gpucoll_piece_t *kept)
{
    gpucoll_outbox_slot_t *slot = op->pieces.slot;

    if (gpucoll_failure_is_set(&op->failure)) {
        gpucoll_failure_record(&slot->failure, gpucoll_failure_status(&op->failure));
        slot->has_failed = true;
    }
    give_back_pieces(op, op->pieces.started - (kept != NULL));
    give_back_reserved(op);
    gpucoll_p2p_unmap(op);
    gpucoll_outbox_release(slot, kept);
    return true;
}

bool gpucoll_p2p_advance_send(gpucoll_p2p_op_t *op, int64_t now_ns)
{
    gpucoll_p2p_pieces_t *pieces = &op->pieces;
    gpucoll_outbox_slot_t *slot = pieces->slot;

    if (atomic_load_explicit(&slot->is_done, memory_order_acquire) ||
        gpucoll_failure_is_set(&op->failure)) {
        gpucoll_p2p_count_copied(op);
        return pieces->copied == pieces->started && end(op, NULL);
    }
    if (!atomic_load_explicit(&slot->is_ready, memory_order_relaxed)) {
        atomic_store_explicit(&slot->is_ready, true, memory_order_release);
    }
    const gpucoll_claim_t claim = follow_claim(op, now_ns);

    give_back_pieces(op, atomic_load_explicit(&slot->drained, memory_order_acquire));
    if (pieces->loan == GPUCOLL_LOAN_KEPT && claim != GPUCOLL_CLAIMED_HOST) {
        if (pieces->started == 0) {
            offer_own_buffer(op, now_ns);
        }
    } else if (pieces->cursor < op->block.bytes &&
               pieces->started - pieces->given_back < GPUCOLL_P2P_PIECES) {
        pack_piece(op, claim, now_ns);
    }
    if (!gpucoll_p2p_count_copied(op) || gpucoll_failure_is_set(&op->failure)) {
        return false;
    }
    atomic_store_explicit(&slot->filled, pieces->copied, memory_order_release);
    gpucoll_p2p_note_step();
    return pieces->is_eager && pieces->reserved == 0 && pieces->copied == pieces->started &&
           end(op, piece_at(op, pieces->started - 1));
}

bool gpucoll_p2p_try_to_park(gpucoll_p2p_op_t *op)
{
    gpucoll_outbox_slot_t *slot = op->pieces.slot;

    if (op->pieces.is_eager || op->pieces.copied != op->pieces.started ||
        slot->claim != GPUCOLL_UNCLAIMED || gpucoll_failure_is_set(&op->failure)) {
        return false;
    }
    slot->is_parked = true;
    return slot->claim == GPUCOLL_UNCLAIMED && !slot->is_done;
}

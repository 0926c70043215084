#include "opal/mca/common/gpucoll/team/position.h"

#include <pthread.h>
#include <stdlib.h>

#include "opal/mca/common/gpucoll/memory/segment.h"
#include "opal/mca/common/gpucoll/memory/service.h"

enum { ENTRIES = 1 << 16, MOST_PROBES = 32, CALL_BITS = 40 };

/*
 * Entries are never freed, since a slow peer may read one long after its communicator has gone.
 * Open MPI uses ids again, so a later communicator of the same ranks takes it over and counts on.
 */
typedef struct gpucoll_position_entry {
    _Alignas(64) _Atomic uint64_t name; /* 0 while it is unused */
    uint64_t communicators;
    _Atomic uint64_t positions[GPUCOLL_SEQUENCES];
} entry_t;

typedef struct peer_table {
    struct peer_table *next;
    gpucoll_process_t process;
    gpucoll_segment_t segment;
} peer_table_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpucoll_segment_t own_table;
static _Atomic(peer_table_t *) peer_tables; /* only ever pushed to */

gpucoll_status_t gpucoll_positions_open(void)
{
    if (own_table.memory == NULL) {
        GPUCOLL_TRY(gpucoll_segment_create_known(&own_table, ENTRIES * sizeof(entry_t)));
    }
    return gpucoll_service_start();
}

/* The index of the name's entry, or else of the first unused one that it may take, or else -1. */
static int find(const entry_t *table, uint64_t name)
{
    for (uint64_t probe = 0; probe < MOST_PROBES; probe++) {
        const int index = (int)(((name >> 32) + probe) % ENTRIES);
        const uint64_t found = atomic_load_explicit(&table[index].name, memory_order_acquire);

        if (found == name || found == 0) {
            return index;
        }
    }
    return -1;
}

void gpucoll_position_init(gpucoll_position_t *blocking, gpucoll_position_t *nonblocking,
                           uint64_t name)
{
    gpucoll_position_t *const positions[GPUCOLL_SEQUENCES] = {blocking, nonblocking};
    entry_t *table = own_table.memory;

    name |= 1;
    pthread_mutex_lock(&lock);
    const int index = find(table, name);
    const uint64_t start = index >= 0 ? table[index].communicators++ << CALL_BITS : 0;

    for (unsigned sequence = 0; sequence < GPUCOLL_SEQUENCES; sequence++) {
        *positions[sequence] = (gpucoll_position_t){
            name, sequence, start, index >= 0 ? &table[index].positions[sequence] : NULL};
        gpucoll_position_publish(positions[sequence], GPUCOLL_WAITING);
    }
    if (index >= 0) {
        atomic_store_explicit(&table[index].name, name, memory_order_release);
    }
    pthread_mutex_unlock(&lock);
}

gpucoll_status_t gpucoll_position_attach(gpucoll_peer_position_t *peer, gpucoll_process_t process)
{
    peer_table_t *known = peer_tables;

    while (known != NULL && known->process != process) {
        known = known->next;
    }
    if (known == NULL) {
        known = calloc(1, sizeof *known);
        const gpucoll_status_t status =
            known != NULL ? gpucoll_segment_attach(&known->segment, process, GPUCOLL_KNOWN_SEGMENT)
                          : gpucoll_fail_no_memory();

        if (status != GPUCOLL_OK) {
            free(known);
            return status;
        }
        known->process = process;
        while (!atomic_compare_exchange_weak(&peer_tables, &known->next, known)) {
        }
    }
    peer->table = known->segment.memory;
    return GPUCOLL_OK;
}

gpucoll_standing_t gpucoll_position_compare(const gpucoll_position_t *own,
                                            gpucoll_peer_position_t *peer)
{
    if (peer->shared == NULL) {
        const int index = find(peer->table, own->name);

        if (index < 0 || peer->table[index].name != own->name) {
            return index < 0 ? GPUCOLL_PAST : GPUCOLL_BEHIND;
        }
        peer->shared = &peer->table[index].positions[own->sequence];
    }
    /* The count of communicators wraps. */
    const int64_t lead =
        (int64_t)(atomic_load_explicit(peer->shared, memory_order_acquire) - own->call);

    if (lead == 0) {
        return GPUCOLL_WAITING;
    }
    return lead > 0 ? GPUCOLL_PAST : GPUCOLL_BEHIND;
}

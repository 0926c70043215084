/*
 * Calls, bytes and time by algorithm since the process began, for MPI_T. Safe on any thread.
 *
 * Short calls on host memory take less time than an activity does. So each sequence of calls keeps
 * a tally of them, with no lock: the flight recorder shows its latest, and the totals add it in.
 */
#ifndef GPUCOLL_OBSERVE_TALLY_H
#define GPUCOLL_OBSERVE_TALLY_H

#include "opal/mca/common/gpucoll/observe/observe.h"

typedef enum gpucoll_measure {
    GPUCOLL_CALLS,
    GPUCOLL_BYTES,
    GPUCOLL_NANOSECONDS, /* only of calls that began while observed */
    GPUCOLL_MEASURES,
} gpucoll_measure_t;

typedef enum gpucoll_family {
    GPUCOLL_OF_COLLECTIVES,
    GPUCOLL_OF_WINDOWS,
    GPUCOLL_OF_MESSAGES,
    GPUCOLL_FAMILIES,
} gpucoll_family_t;

/* The name is static. */
void gpucoll_totals_add(gpucoll_family_t family, const char *algorithm, uint64_t bytes,
                        uint64_t elapsed_ns);

/* Of all algorithms if that is NULL. */
GPUCOLL_EXPORT uint64_t gpucoll_totals_read(gpucoll_family_t family, const char *algorithm,
                                            gpucoll_measure_t measure);

#define GPUCOLL_TALLY_ALGORITHM "stock"

/* One thread writes it at a time, and any reads it. */
typedef struct gpucoll_tally {
    _Atomic uint64_t begun; /* the latest call's sequence number; 0 before the first */
    _Atomic uint64_t ended;
    _Atomic(const char *) call;
    _Atomic uint64_t latest_bytes;
    _Atomic uint64_t follows; /* the id of the latest activity before that call */
    _Atomic uint64_t calls;   /* these two go on from one communicator to the next */
    _Atomic uint64_t bytes;

    _Atomic(const char *) name; /* NULL while it is free */
    atomic_int handle;
    atomic_bool overlaps; /* its calls return before they end, so their end is not seen */
    struct gpucoll_tally *next;
    struct gpucoll_tally *next_free;
} gpucoll_tally_t;

GPUCOLL_EXPORT extern _Atomic uint64_t gpucoll_latest_activity;

/* NULL without memory. The name must last until it is given back. */
GPUCOLL_EXPORT gpucoll_tally_t *gpucoll_tally_take(gpucoll_object_t communicator, bool overlaps);
GPUCOLL_EXPORT void gpucoll_tally_give_back(gpucoll_tally_t *tally);
/* Of all that were ever taken. None is freed, so a signal handler can walk them. */
const gpucoll_tally_t *gpucoll_tally_first(void);

#define GPUCOLL_PEEK(place) atomic_load_explicit(&(place), memory_order_relaxed)
#define GPUCOLL_POKE(place, value) atomic_store_explicit(&(place), value, memory_order_relaxed)

static inline void gpucoll_tally_begin(gpucoll_tally_t *tally, const char *call, uint64_t sequence,
                                       uint64_t bytes)
{
    GPUCOLL_POKE(tally->call, call);
    GPUCOLL_POKE(tally->begun, sequence);
    GPUCOLL_POKE(tally->latest_bytes, bytes);
    GPUCOLL_POKE(tally->follows, GPUCOLL_PEEK(gpucoll_latest_activity));
    GPUCOLL_POKE(tally->calls, GPUCOLL_PEEK(tally->calls) + 1);
    GPUCOLL_POKE(tally->bytes, GPUCOLL_PEEK(tally->bytes) + bytes);
}

static inline void gpucoll_tally_end(gpucoll_tally_t *tally)
{
    GPUCOLL_POKE(tally->ended, GPUCOLL_PEEK(tally->begun));
}

#endif

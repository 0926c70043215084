/*
 * Where the rest of gpucoll tells what it does. Behind it are the flight recorder, the totals for
 * MPI_T, the report, NVTX, and the profilers, of which the trace is one. Safe on any thread.
 */
#ifndef GPUCOLL_OBSERVE_OBSERVE_H
#define GPUCOLL_OBSERVE_OBSERVE_H

#include <stdatomic.h>
#include <stdio.h>

#include "opal/mca/common/gpucoll/base/status.h"
#include "opal/mca/common/gpucoll/observe/include/gpucoll-profiler.h"

/*
 * How many tools want times or events, and a bit for the report, which must leave calls on their
 * paths and so is no tool. While it is 0, no precise clock is read.
 */
GPUCOLL_EXPORT extern atomic_uint gpucoll_observers;
enum { GPUCOLL_REPORT_BIT = 1 << 30 };

static inline bool gpucoll_is_observed(void)
{
    return atomic_load_explicit(&gpucoll_observers, memory_order_relaxed) % GPUCOLL_REPORT_BIT != 0;
}

/*
 * Operations become NVTX ranges in the domain "gpucoll", if the process runs under a tool that has
 * them. Before the first operation; only the first call counts.
 */
GPUCOLL_EXPORT void gpucoll_nvtx_open(void);

/* Operations. */

enum { GPUCOLL_NAME_BYTES = 64, GPUCOLL_NO_PEER = -1 };

/* A communicator or window. */
typedef struct gpucoll_object {
    const char *name; /* the program's, which may be empty; it is read while the operation lasts */
    int handle;       /* Fortran's, which stands in for an empty name */
    bool is_window;
} gpucoll_object_t;

/* Static strings. */
typedef struct gpucoll_path {
    const char *operation;
    const char *algorithm;
    const char *protocol;
    const char *transport;
    const char *note; /* why it was staged, or is not what was asked for */
} gpucoll_path_t;

/* One operation. Its owner fills in the first part, and leaves the rest zero. */
typedef struct gpucoll_activity {
    const char *call; /* static */
    gpucoll_object_t object;
    uint64_t sequence;
    uint64_t bytes;
    int peer;
    bool overlaps; /* the call returns before it ends */
    bool is_message;

    bool is_open;
    unsigned slot;
    uint64_t id;
    uint64_t begin_ns; /* 0 if nobody observed its beginning */
    uint64_t range;
} gpucoll_activity_t;

GPUCOLL_EXPORT void gpucoll_activity_begin(gpucoll_activity_t *activity);
/* Does nothing unless it has begun. The path is NULL if no data moves, and unread on failure. */
GPUCOLL_EXPORT void gpucoll_activity_end(gpucoll_activity_t *activity, const gpucoll_path_t *path,
                                         bool failed);
/* While the report is on: how long the activity took that this thread ended last. */
GPUCOLL_EXPORT int64_t gpucoll_activity_elapsed_ns(void);

/* The table printed at finalize, of calls by the path they took. */

enum { GPUCOLL_UNTIMED = -1 }; /* a call that leaves its row without a time */

GPUCOLL_EXPORT void gpucoll_report_count(const gpucoll_path_t *path, uint64_t bytes,
                                         int64_t elapsed_ns);
/* Prints the rows in one write, so that ranks do not interleave, and forgets them. */
GPUCOLL_EXPORT void gpucoll_report_print(FILE *stream, int rank);

/* Kernels. */

/* Before the launch, if observed. The name is static. */
void gpucoll_tell_launch(const char *name, unsigned blocks, void *stream);
/* If observed: the host has seen the outcome of the latest kernel that it launched there. */
void gpucoll_tell_outcome(void *stream, bool paused);

/* The proxy, if observed. */

void gpucoll_tell_step(const gpucoll_step_event_t *step);

#endif

/*
 * The engine runs collective calls on GPU memory. It sees no MPI type: a call arrives as blocks of
 * memory, and what it needs of MPI arrives as callbacks.
 */
#ifndef GPUCOLL_ENGINE_ENGINE_H
#define GPUCOLL_ENGINE_ENGINE_H

#include "kernels/reduction.h"
#include "opal/mca/common/gpucoll/engine/layout.h"
#include "opal/mca/common/gpucoll/observe/report.h"
#include "opal/mca/common/gpucoll/plan/shape.h"
#include "opal/mca/common/gpucoll/team/team.h"

typedef struct gpucoll_settings {
    gpucoll_preferences_t preferences;
    bool strict;
    bool map_buffers;
    uint32_t flag_mask; /* LL flags wrap here */
    uint32_t budget_ns; /* a kernel waits this long, then leaves to be launched again */
} gpucoll_settings_t;

#define GPUCOLL_DEFAULT_SETTINGS                                                                   \
    {                                                                                              \
        .preferences = {.share_gpu = true}, .map_buffers = true, .flag_mask = UINT32_MAX,          \
        .budget_ns = 500000                                                                        \
    }

/* The stock call's buffers: host copies of the caller's own, or of a window of them. */
typedef struct gpucoll_staged {
    uint64_t addresses[GPUCOLL_SIDES];
    uint64_t elements;
} gpucoll_staged_t;

typedef struct gpucoll_call gpucoll_call_t;

struct gpucoll_call {
    gpucoll_collective_t collective;
    gpucoll_block_t sides[GPUCOLL_SIDES];
    bool absolute[GPUCOLL_SIDES]; /* its layout holds addresses, in any memory */
    bool in_place;
    bool synchronizes; /* no rank leaves the stock call before all have entered it */
    gpucoll_reduction_t reduction;
    uint64_t element_bytes;

    /* Makes the stock call; with no `staged`, on the caller's own buffers. Inside an MPI call. */
    gpucoll_status_t (*hand_over)(const gpucoll_call_t *call, const gpucoll_staged_t *staged);
};

typedef struct gpucoll_result {
    gpucoll_status_t status;
    gpucoll_status_t obstacle; /* what kept kernels from running a call that was then staged */
    gpucoll_path_t path;       /* all but the operation's name */
    bool alone;                /* staged without the other ranks knowing */
    char explanation[GPUCOLL_MESSAGE_BYTES]; /* of the status, else of the obstacle */
} gpucoll_result_t;

/* A team, and the calls that it makes one after another. */
typedef struct gpucoll_track gpucoll_track_t;

typedef struct gpucoll_op gpucoll_op_t;

/* Openings are counted. The last closing frees everything, and a new start may follow. */
GPUCOLL_EXPORT void gpucoll_engine_open(void);
GPUCOLL_EXPORT void gpucoll_engine_close(void);

/* Local: ranks first talk in the first call. The settings must outlive it. NULL without memory. */
GPUCOLL_EXPORT gpucoll_track_t *gpucoll_track_create(const gpucoll_roster_t *roster,
                                                     const gpucoll_settings_t *settings);
GPUCOLL_EXPORT void gpucoll_track_destroy(gpucoll_track_t *track);

/* Runs a call to its end on this thread. The track must have no other. */
GPUCOLL_EXPORT void gpucoll_run(gpucoll_track_t *track, const gpucoll_call_t *call,
                                gpucoll_result_t *result);

/*
 * Starts a call behind the track's earlier ones, and returns. `finished` runs under opal_progress;
 * the call must live until then.
 */
typedef void (*gpucoll_finished_t)(const gpucoll_call_t *call, const gpucoll_result_t *result);
GPUCOLL_EXPORT gpucoll_status_t gpucoll_submit(gpucoll_track_t *track, const gpucoll_call_t *call,
                                               gpucoll_finished_t finished);

/*
 * Agrees on a call and keeps all that it needs, so that it can be put on a stream or in a graph any
 * number of times with no host in the loop. It takes over the track until released, which every
 * rank does once its last run is complete. Runs must not overlap.
 */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_replay_prepare(gpucoll_track_t *track,
                                                       const gpucoll_call_t *call,
                                                       gpucoll_op_t **replay);
GPUCOLL_EXPORT gpucoll_status_t gpucoll_replay_enqueue(gpucoll_op_t *replay, CUstream stream);
GPUCOLL_EXPORT void gpucoll_replay_release(gpucoll_op_t *replay);

#endif

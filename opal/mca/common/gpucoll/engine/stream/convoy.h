/*
 * A convoy is the ranks of a stream communicator. Making it sets up all that its calls will need,
 * so that a call only launches kernels: it takes no ballot, waits for nobody, and can be captured.
 *
 * A convoy's calls must run one after another, and in the same order on all ranks. Once one has
 * failed on the GPU or the network, so do all later ones.
 */
#ifndef GPUCOLL_ENGINE_STREAM_CONVOY_H
#define GPUCOLL_ENGINE_STREAM_CONVOY_H

#include "opal/mca/common/gpucoll/engine/engine.h"
#include "opal/mca/common/gpucoll/observe/observe.h"
#include "opal/mca/common/gpucoll/team/group.h"

typedef struct gpucoll_convoy gpucoll_convoy_t;

typedef struct gpucoll_convoy_wish {
    gpucoll_group_t group;
    uint64_t node;   /* alike on the ranks of one */
    CUstream stream; /* may be NULL */
    const gpucoll_settings_t *settings;
    const char *const *kind_names;
} gpucoll_convoy_wish_t;

/* GPUCOLL_ERR_ARGUMENT unless it is a non-blocking stream. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_stream_check(CUstream stream);

/* Collective. If one rank fails, all do; if one has no stream, the convoy is NULL. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_convoy_create(const gpucoll_convoy_wish_t *wish,
                                                      gpucoll_convoy_t **convoy);
/* Local. Waits for its calls, and returns a failure that no call has returned yet. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_convoy_destroy(gpucoll_convoy_t *convoy);
/* Likewise for those that the program never freed. Before the engine closes. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_convoys_close(void);

/* True on one rank of a GPU that several share without MPS. */
GPUCOLL_EXPORT bool gpucoll_convoy_wants_mps(const gpucoll_convoy_t *convoy);

/* For calls with blocks of one length. Sets all of the path but its operation. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_convoy_enqueue(gpucoll_convoy_t *convoy,
                                                       const gpucoll_call_t *call,
                                                       const gpucoll_object_t *object,
                                                       gpucoll_path_t *path);

/* Of its longer buffer. */
GPUCOLL_EXPORT uint64_t gpucoll_convoy_bytes_of(const gpucoll_call_t *call);

/* A window's memory, which a node's kernels then load and store where it lies. */
typedef struct gpucoll_convoy_share gpucoll_convoy_share_t;

/* Collective. The share is NULL if the memory cannot be mapped, which only costs speed. */
GPUCOLL_EXPORT void gpucoll_convoy_share(gpucoll_convoy_t *convoy, gpucoll_span_t span,
                                         gpucoll_convoy_share_t **share);
/* These two are local, and the ranks meet between them. The convoy may be gone. */
GPUCOLL_EXPORT void
gpucoll_convoy_withdraw(gpucoll_convoy_share_t *share); /* may wait for its calls */
GPUCOLL_EXPORT void gpucoll_convoy_unshare(gpucoll_convoy_share_t *share);

/* How many relays have used windows, once they are over. Only their kernels know. */
GPUCOLL_EXPORT uint64_t gpucoll_convoy_relays_in_windows(gpucoll_convoy_t *convoy);

#endif

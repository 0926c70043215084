/* What the files behind convoy.h need of each other. */
#ifndef GPUCOLL_ENGINE_STREAM_PARTS_H
#define GPUCOLL_ENGINE_STREAM_PARTS_H

#include "opal/mca/common/gpucoll/cuda/queue.h"
#include "opal/mca/common/gpucoll/engine/nodes/berth.h"
#include "opal/mca/common/gpucoll/engine/stream/convoy.h"
#include "opal/mca/common/gpucoll/memory/import.h"
#include "opal/mca/common/gpucoll/memory/segment.h"
#include "opal/mca/common/gpucoll/observe/watchdog.h"
#include "opal/mca/common/gpucoll/plan/relay.h"

/* Memory of each seat's, as this rank's kernels reach it. */
typedef struct gpucoll_seat_maps {
    uint64_t addresses[GPUCOLL_MAX_FAN];
    gpucoll_import_t *imports[GPUCOLL_MAX_FAN];
} gpucoll_seat_maps_t;

enum { GPUCOLL_KEPT_RAIL_PLANS = 8 };

/* What a convoy that spans nodes has more. */
typedef struct gpucoll_ferry {
    TAILQ_ENTRY(gpucoll_ferry) link;
    gpucoll_convoy_t *convoy;
    gpucoll_berth_t *berth;
    gpucoll_terms_t terms; /* those that all calls have alike */
    gpucoll_census_t of_nodes;
    gpucoll_census_t of_ranks;
    gpucoll_hierarchy_t plans[GPUCOLL_KEPT_RAIL_PLANS];
    unsigned plans_made;

    atomic_bool captured; /* a replay may come at any time */
    atomic_uint holds;    /* on the network */

    /* Under the network's lock. */
    struct gpucoll_ferry_peer {
        gpuproxy_peer_t *peer;
        uint64_t runs[2]; /* in which we received from it, and sent to it */
        uint8_t alarms;   /* that were posted to it */
        bool is_told;     /* of the failure, or past telling */
    } * peers;
    gpucoll_summons_t summons;
    int flow_count;
} gpucoll_ferry_t;

struct gpucoll_convoy {
    LIST_ENTRY(gpucoll_convoy) link;
    uint64_t name; /* the same on all ranks, and no other convoy's */
    gpucoll_convoy_wish_t wish;
    gpucoll_context_t *context;
    bool wants_mps;

    gpucoll_census_t census;
    int node, seat;
    int rails;       /* as many as the poorest node has ranks */
    int seat_stride; /* from rank to rank on this node; 0 if they are unevenly spaced */
    int node_stride; /* 0 unless every rank is node * node_stride + seat * seat_stride */

    gpucoll_queue_t *queue; /* for writing the ledger */
    uint64_t ledger;
    gpucoll_convoy_notes_t *notes;
    uint64_t notes_on_gpu;
    gpucoll_relay_lane_t lane;
    uint64_t lane_on_gpu;
    gpucoll_segment_t lane_on_host; /* instead, if GPUs cannot map each other */
    gpucoll_seat_maps_t lanes;
    gpucoll_process_t processes[GPUCOLL_MAX_FAN];
    gpucoll_convoy_share_t *shares[GPUCOLL_RELAY_WINDOWS];
    atomic_bool makes_offers; /* of windows: a relay in chunks was enqueued */
    atomic_bool captured;
    _Atomic uint64_t relay_blocks; /* launched so far */
    atomic_uint withdrawals;       /* of windows, which wait for its calls */
    gpucoll_ferry_t *ferry;

    pthread_mutex_t failure_lock;
    _Atomic(gpucoll_status_t) failure;
    char explanation[GPUCOLL_MESSAGE_BYTES];
    bool failure_returned;
    uint64_t seats_told; /* of the failure; a bit for each */

    gpucoll_watch_t watch;
    char title[GPUCOLL_NAME_BYTES]; /* the communicator's as of its latest call; under that lock */
    uint64_t calls;
};

static inline int gpucoll_convoy_rank_at(const gpucoll_convoy_t *convoy, int seat)
{
    return gpucoll_rank_in(&convoy->census, convoy->node, seat);
}

/* One call on contiguous GPU memory, while it is being launched with the context entered. */
typedef struct gpucoll_errand {
    gpucoll_convoy_t *convoy;
    gpucoll_call_label_t label;
    gpucoll_pattern_t pattern;
    int root;
    gpucoll_reduction_t reduction;
    uint64_t buffers[GPUCOLL_SIDES]; /* 0 for a side that this rank lacks */
    uint64_t bytes;                  /* of a block */
    bool overwrites_parts;           /* in place, and its output lands on what peers need */
    gpucoll_path_t *path;
} gpucoll_errand_t;

/* completion.c */

/* After each call's launches, with the context entered. `by_relay`: it is one relay and no more. */
gpucoll_status_t gpucoll_convoy_note_call(gpucoll_convoy_t *convoy, bool by_relay);
/* Waits for the calls enqueued so far. Graphs may run them on any stream, so then for all work. */
gpucoll_status_t gpucoll_convoy_await_calls(gpucoll_convoy_t *convoy);

/* lanes.c: the first two are collective. */

/* A region with an id of 0 fails it. On failure nothing stays mapped. */
gpucoll_status_t gpucoll_seats_map(const gpucoll_convoy_t *convoy, gpucoll_status_t status,
                                   gpucoll_region_t own, uint64_t bytes, gpucoll_seat_maps_t *maps);
gpucoll_status_t gpucoll_lanes_open(gpucoll_convoy_t *convoy);
void gpucoll_seats_unmap(gpucoll_seat_maps_t *maps);
void gpucoll_lanes_close(gpucoll_convoy_t *convoy);

/* shares.c */
void gpucoll_shares_close(gpucoll_convoy_t *convoy);

/* launch.c */

gpucoll_status_t gpucoll_errand_relay(const gpucoll_errand_t *errand, const gpucoll_relay_t *relay,
                                      uint64_t input, uint64_t output);
/* Runs a program whose routes name ranks, with the proxy at the far end of its FIFOs. */
gpucoll_status_t gpucoll_errand_steps(const gpucoll_errand_t *errand,
                                      const gpucoll_program_t *program, gpucoll_protocol_t protocol,
                                      uint64_t input, uint64_t output);

/* crossing.c */
gpucoll_status_t gpucoll_errand_cross(const gpucoll_errand_t *errand);

/* ferry.c */

gpucoll_status_t gpucoll_ferry_open(gpucoll_convoy_t *convoy); /* collective */
/* Before a herald is launched: has the proxy look out for it. */
gpucoll_status_t gpucoll_ferry_expect(gpucoll_ferry_t *ferry);
/* Once no kernel runs: waits for what is still being sent. */
void gpucoll_ferry_drain(gpucoll_ferry_t *ferry);
void gpucoll_ferry_close(gpucoll_ferry_t *ferry);

/* trouble.c: safe on any thread. */

/* Keeps the first failure, with the latest explanation, and ends every wait of its kernels. */
void gpucoll_convoy_fail(gpucoll_convoy_t *convoy, gpucoll_status_t status);
/* That failure, explained. */
gpucoll_status_t gpucoll_convoy_status(gpucoll_convoy_t *convoy);
/*
 * If it has failed. Call it again until it returns true, which says that nobody is left to tell.
 * One thread at a time, and not under the network's lock.
 */
bool gpucoll_convoy_tell_peers(gpucoll_convoy_t *convoy);
/* Between these two it hears what peers tell. */
void gpucoll_convoy_enlist(gpucoll_convoy_t *convoy);
void gpucoll_convoy_delist(gpucoll_convoy_t *convoy);
gpucoll_convoy_t *gpucoll_convoy_any(void);

/* vigil.c */
extern const gpucoll_watch_calls_t gpucoll_convoy_vigil;

#endif

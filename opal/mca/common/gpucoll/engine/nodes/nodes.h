/*
 * Calls on a team that spans nodes. Those that reduce or spread one result cross by the hierarchy
 * of plan/hierarchy.h; the others are an exchange of blocks between pairs of ranks.
 */
#ifndef GPUCOLL_ENGINE_NODES_NODES_H
#define GPUCOLL_ENGINE_NODES_NODES_H

#include "opal/mca/common/gpucoll/engine/nodes/berth.h"
#include "opal/mca/common/gpucoll/engine/nodes/packer.h"

/* Two tracks, so that a node collects one window while it spreads another, and each keeps its plan.
 */
typedef enum gpucoll_within_leg {
    GPUCOLL_COLLECTING,
    GPUCOLL_SPREADING,
    GPUCOLL_LEGS
} gpucoll_within_leg_t;

typedef struct gpucoll_detour {
    bool running;
    bool in_turn;
    int turn;
    gpucoll_block_t blocks[GPUCOLL_SIDES];
    gpucoll_letter_t letters[GPUCOLL_SIDES];
    void *rooms[GPUCOLL_SIDES + 1]; /* host copies of the blocks, and their sum so far */
} gpucoll_detour_t;

/* A call among the ranks of this node. */
typedef struct gpucoll_within {
    gpucoll_track_t *track;
    gpucoll_call_t call;
    gpucoll_op_t op;
    gpucoll_result_t result;
    gpucoll_block_t blocks[GPUCOLL_MAX_FAN];
    gpucoll_neighbor_t neighbors[GPUCOLL_MAX_FAN + 1];
    gpucoll_detour_t detour; /* if the call is declined */
} gpucoll_within_t;

/* Where one window lies on this rank, from its packing to its unpacking. */
typedef struct gpucoll_window {
    uint64_t number;
    uint64_t source;
    uint64_t rail[GPUCOLL_SIDES];
    uint64_t target;
    uint64_t strides[GPUCOLL_SIDES]; /* of the rail's stripes, if they are the program's blocks */
} gpucoll_window_t;

/* One run of a program on this rank's rail. */
typedef struct gpucoll_rail {
    gpucoll_window_t window;
    uint64_t pass;
    gpucoll_steps_arguments_t steps;
    int flow_count;
    bool running; /* the kernel, or the CPU in its place */
    bool abandoned;
    struct gpucoll_walker {
        gpucoll_cursor_t cursor;
        uint64_t received[GPUCOLL_MAX_LINKS];
        uint64_t sent[GPUCOLL_MAX_LINKS];
    } walkers[GPUCOLL_RAIL_CHANNELS];
} gpucoll_rail_t;

enum { GPUCOLL_CROSSING_STAGES = 5 };

typedef struct gpucoll_crossing {
    uint64_t name; /* the same on all ranks, and no other call's */
    int node, seat, seats;
    bool direct[GPUCOLL_SIDES];
    bool multicast; /* served the node */
    bool detoured;
    struct gpucoll_crossing_stage {
        uint64_t windows; /* that it has finished */
        bool busy;
    } stages[GPUCOLL_CROSSING_STAGES];
    gpucoll_packer_t packers[GPUCOLL_SIDES];
    gpucoll_rail_t rail;
    unsigned polls;
    bool alarmed;
    gpucoll_alarm_t alarm;
} gpucoll_crossing_t;

struct gpucoll_nodes {
    gpucoll_census_t census;
    gpucoll_census_t loners;
    gpucoll_settings_t settings_within;
    gpucoll_within_t within[GPUCOLL_LEGS];
    bool seated;
    bool together;        /* this node's ranks have their boards */
    uint64_t counted_gpu; /* ours, when the node's were last counted */
    int gpus;
    gpuproxy_peer_t **peers;    /* by rank; NULL until we have met */
    gpuproxy_peer_t **partners; /* the same, and those that exchanges have met */
    uint64_t calls;             /* that have crossed: all ranks count alike */
    uint64_t transfers;         /* that this rank has sent */

    /* Of the call at the head of the track. A repeated call finds its plan still here. */
    gpucoll_status_t hindrance; /* that this rank met in getting ready */
    gpucoll_terms_t terms;
    gpucoll_hierarchy_t hierarchy;
    unsigned char *cards;
    gpucoll_letter_t letters[2 * GPUCOLL_MAX_RAIL_PEERS];
    gpucoll_crossing_t crossing;
    struct gpucoll_exchange *exchange;
};

static inline const gpucoll_courier_t *gpucoll_courier_of(const gpucoll_op_t *op)
{
    return op->track->team.roster.courier;
}

static inline void *gpucoll_messenger_of(const gpucoll_op_t *op)
{
    return op->track->team.roster.messenger;
}

static inline bool gpucoll_op_is_failing(const gpucoll_op_t *op)
{
    return op->result->status != GPUCOLL_OK;
}

/* vote.c */

/* What the call is between nodes: a reduce_scatter of uneven blocks is an allreduce. */
gpucoll_pattern_t gpucoll_crossing_pattern(const gpucoll_op_t *op);
bool gpucoll_uses_collnet(const gpucoll_op_t *op);
gpucoll_berth_wish_t gpucoll_berth_wish_of(const gpucoll_op_t *op);

/* setup.c */

/* Starts the network too. GPUCOLL_BUSY until the op has a berth that is ready. */
gpucoll_status_t gpucoll_op_take_berth(gpucoll_op_t *op, gpucoll_berth_wish_t wish);
/* GPUCOLL_BUSY until the letters in the nodes are sent or received. Failures are recorded. */
gpucoll_status_t gpucoll_await_letters(gpucoll_op_t *op);
/* Returns the next state. */
gpucoll_state_t gpucoll_nodes_introduce(gpucoll_op_t *op);
/* Fills `ranks` with this rank's neighbours on its rail, and returns their count. */
int gpucoll_rail_neighbors(const gpucoll_op_t *op, int ranks[GPUCOLL_MAX_RAIL_PEERS]);

/* window.c */

gpucoll_window_t gpucoll_window_of(const gpucoll_op_t *op, uint64_t number);
void gpucoll_window_choose_direct_sides(const gpucoll_op_t *op);
/* Packs the input, or unpacks the output, unless it is used where it lies. */
void gpucoll_window_pack(gpucoll_op_t *op, uint64_t number, gpucoll_space_t side);

/* within.c */

bool gpucoll_within_applies(const gpucoll_op_t *op, gpucoll_within_leg_t leg);
void gpucoll_within_describe(const gpucoll_op_t *op, gpucoll_within_leg_t leg, uint64_t window);
/* Starts `within->call`. If the op is failing, the call only passes that on. */
void gpucoll_within_start(gpucoll_op_t *op, gpucoll_within_t *within);
/* GPUCOLL_BUSY until it is over, which it may be by `within->op.declined`. */
gpucoll_status_t gpucoll_within_poll(gpucoll_op_t *op, gpucoll_within_t *within);

/* detour.c. Failures are recorded. */

void gpucoll_detour_start(gpucoll_op_t *op, gpucoll_within_leg_t leg);
/* Whether it is over. */
bool gpucoll_detour_poll(gpucoll_op_t *op, gpucoll_within_leg_t leg);

/* rail.c. Failures are recorded. */

void gpucoll_rail_start(gpucoll_op_t *op, uint64_t window);
/* Whether it is over. */
bool gpucoll_rail_poll(gpucoll_op_t *op);
bool gpucoll_rail_completes_early(const gpucoll_op_t *op);
bool gpucoll_rail_has_gpu_fifos(const gpucoll_op_t *op);

/* The counters and slots of one of the rail's FIFOs. */
gpuproxy_course_t gpucoll_rail_fifo(const gpucoll_op_t *op, uint32_t channel, uint32_t link,
                                    bool sends);

/* rail_on_host.c: takes the steps that it can, and returns whether any are left. */
bool gpucoll_rail_walk(gpucoll_op_t *op);

/* collnet.c: blocks until the stock allreduce of the window is over. */
void gpucoll_collnet_reduce(gpucoll_op_t *op, uint64_t window);

/* stall.c: a peer that is stopped would keep an abandoned flow in flight for ever. */
void gpucoll_sever_if_overdue(const gpucoll_op_t *op, const gpuproxy_flow_t *flow);

/* alarm.c */

/* With the op's failure. */
void gpucoll_alarm_write(const gpucoll_op_t *op, uint64_t name, gpucoll_alarm_t *alarm);
/* The failure that a peer has announced under that name. It looks only now and then. */
gpucoll_status_t gpucoll_alarm_check(const gpucoll_op_t *op, uint64_t name, unsigned *polls);
/* As the peer explains it, if it has. */
void gpucoll_record_failed_flow(gpucoll_op_t *op, uint64_t name, const gpuproxy_flow_t *flow);
/* Of what a peer sent: a status that is a failure, with its text as the explanation. */
gpucoll_status_t gpucoll_alarm_read(const gpucoll_alarm_t *alarm);
/* Inside an MPI call: that the communicator is broken, unless MPI tells that itself. */
void gpucoll_alarm_tell_fate(const gpucoll_op_t *op, int rank);

#endif

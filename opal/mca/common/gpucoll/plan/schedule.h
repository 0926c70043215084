/*
 * One rank's part in one pass of a call: stages that run in order. After a stage that says so, the
 * ranks meet; all have the same number of stages, and meet after the same ones.
 */
#ifndef GPUCOLL_PLAN_SCHEDULE_H
#define GPUCOLL_PLAN_SCHEDULE_H

#include "kernels/fused.h"
#include "opal/mca/common/gpucoll/plan/shape.h"

enum { GPUCOLL_MAX_STAGES = 4 };

/* Reduces its sources in order, and stores the result at every destination. */
typedef struct gpucoll_move {
    uint32_t first_place; /* sources, then destinations */
    uint32_t source_count;
    uint32_t destination_count;
    bool prefixes; /* destination i gets only the reduction of sources 0 to i */
    uint8_t lag; /* with multicast: a chunk waits until all GPUs have made its moves of less lag */
    uint64_t bytes;
} gpucoll_move_t;

typedef enum gpucoll_stage_kind {
    GPUCOLL_STAGE_MOVE,
    GPUCOLL_STAGE_STEPS,
    GPUCOLL_STAGE_FUSED,
    GPUCOLL_STAGE_FUSED_LIST, /* its moves go to and from slots, which are the blocks of scratch */
} gpucoll_stage_kind_t;

typedef struct gpucoll_stage {
    gpucoll_stage_kind_t kind;
    gpucoll_protocol_t protocol;
    uint32_t first_move;
    uint32_t move_count; /* no two of the same lag depend on each other */
    bool meet;
} gpucoll_stage_t;

/* The strides are this rank's own. */
typedef struct gpucoll_fused_stage {
    gpucoll_fused_t fused;
    gpucoll_fused_scratch_t scratch;
    gpucoll_fused_cut_t cut;
} gpucoll_fused_stage_t;

/* Starts zeroed, and keeps its arrays from one use to the next. */
typedef struct gpucoll_schedule {
    uint32_t stage_count;
    gpucoll_stage_t stages[GPUCOLL_MAX_STAGES];
    /* Of its one steps or fused stage, which reads and writes at places in this rank's buffers. */
    gpucoll_program_t program;
    gpucoll_fused_stage_t fused;
    gpucoll_place_t own_places[GPUCOLL_SIDES];
    gpucoll_move_t *moves;
    gpucoll_place_t *places;
    uint32_t move_count;
    uint32_t place_count;
    uint32_t move_capacity;
    uint32_t place_capacity;
    uint8_t lag;        /* of the moves that are added next */
    bool out_of_memory; /* building goes on, so that only its end needs a check */
} gpucoll_schedule_t;

void gpucoll_schedule_clear(gpucoll_schedule_t *schedule);
GPUCOLL_EXPORT void gpucoll_schedule_destroy(gpucoll_schedule_t *schedule);

/* Each adds to the latest stage or move. */
void gpucoll_schedule_add_stage(gpucoll_schedule_t *schedule, gpucoll_stage_kind_t kind,
                                gpucoll_protocol_t protocol, bool meet);
void gpucoll_schedule_add_move(gpucoll_schedule_t *schedule, uint64_t bytes, bool prefixes);
/* The move's sources are on its input side, and come before the destinations on its output side. */
void gpucoll_schedule_add_place(gpucoll_schedule_t *schedule, gpucoll_space_t side,
                                gpucoll_place_t place);

#endif

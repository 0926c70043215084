/* Pure functions from a call's shape to one choice for all ranks, and on to each rank's schedules.
 */
#ifndef GPUCOLL_PLAN_PLAN_H
#define GPUCOLL_PLAN_PLAN_H

#include "opal/mca/common/gpucoll/plan/schedule.h"

typedef struct gpucoll_choice {
    gpucoll_algorithm_t algorithm; /* GPUCOLL_ALGORITHM_HOST if no kernel can run the call */
    gpucoll_protocol_t protocol;
    int planner;
    bool as_preferred; /* false if a forced algorithm or protocol could not be had */
    bool uses_lanes;
    uint64_t passes;
    uint64_t window_bytes;  /* that one pass covers */
    int workers;            /* direct: how many ranks launch its moves */
    int channels;           /* steps */
    uint64_t sequence_span; /* how many flag and counter values a pass may use up */
} gpucoll_choice_t;

typedef enum gpucoll_lane_need {
    GPUCOLL_LANE_NONE,
    GPUCOLL_LANE_ON_GPU,
    GPUCOLL_LANE_ON_HOST,
} gpucoll_lane_need_t;

gpucoll_choice_t gpucoll_plan_choose(const gpucoll_shape_t *shape);

gpucoll_lane_need_t gpucoll_plan_lane(const gpucoll_shape_t *shape, const gpucoll_choice_t *choice,
                                      int rank);

void gpucoll_plan_schedule(const gpucoll_shape_t *shape, const gpucoll_choice_t *choice, int rank,
                           uint64_t pass, gpucoll_schedule_t *schedule);

const char *gpucoll_choice_name(const gpucoll_choice_t *choice);
const char *gpucoll_algorithm_name(gpucoll_algorithm_t algorithm);
const char *gpucoll_protocol_name(gpucoll_protocol_t protocol);

#endif

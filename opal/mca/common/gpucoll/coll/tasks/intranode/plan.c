#include "opal/mca/common/gpucoll/coll/tasks/intranode/plan.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "opal/mca/common/gpucoll/memory/reserve.h"

static gpucoll_member_t member_of(const gpucoll_call_descriptor_t *descriptors,
                                  const gpucoll_ctrl_t *ctrl, int rank)
{
    const gpucoll_call_descriptor_t *descriptor = &descriptors[rank];
    gpucoll_member_t member = {.gpu = descriptor->gpu != 0 ? 0 : GPUCOLL_NO_GPU,
                               .in_place = descriptor->in_place,
                               .strided = descriptor->strided};

    while (member.gpu != GPUCOLL_NO_GPU && descriptors[member.gpu].gpu != descriptor->gpu) {
        member.gpu++;
    }
    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        member.sides[side] = (gpucoll_blocks_t){
            .reach = descriptor->reach[side],
            .count = descriptor->counts[side],
            .bytes = descriptor->sides[side].bytes,
            .stride = descriptor->sides[side].stride,
            .bindable = descriptor->bindable[side],
            .granule_offset = descriptor->bindable[side]
                                  ? descriptor->regions[side].address % GPUCOLL_GRANULE_BYTES
                                  : 0,
            .entries = descriptor->listed[side]
                           ? gpucoll_block_list_entries(ctrl, rank, descriptor->revision, side)
                           : NULL};
    }
    return member;
}

static int fewest_sms_for_a_rank(const gpucoll_intranode_plan_t *plan, int size)
{
    int fewest = INT32_MAX;

    for (int rank = 0; rank < size; rank++) {
        int sharers = 0;

        for (int other = rank; gpucoll_leads(plan->members, rank) && other < size; other++) {
            sharers += plan->members[other].gpu == rank;
        }
        if (sharers > 0) {
            fewest = MIN(fewest, (int)plan->descriptors[rank].sm_count / sharers);
        }
    }
    return MAX(fewest, 1);
}

/* Only the program's own blocking calls: a staged one moves on only inside MPI calls. */
static bool may_stage(const gpucoll_task_env_t *env)
{
    return env->call->hand_over != NULL && env->call->test_stock == NULL && !env->persistent &&
           !env->settings->strict;
}

static void take_shape(gpucoll_intranode_plan_t *plan, const gpucoll_task_env_t *env)
{
    const gpucoll_ctrl_t *ctrl = &env->team->ctrl;
    uint64_t longest = 0;
    bool has_mps = true;

    plan->ends_loans = false;
    for (int rank = 0; rank < ctrl->size; rank++) {
        const gpucoll_blocks_t *sides = plan->members[rank].sides;
        const uint8_t *loans = plan->descriptors[rank].loans;

        plan->descriptors[rank] = *gpucoll_descriptor_of(ctrl, rank);
        plan->members[rank] = member_of(plan->descriptors, ctrl, rank);
        plan->ends_loans |=
            gpucoll_loan_ends(loans[GPUCOLL_INPUT]) || gpucoll_loan_ends(loans[GPUCOLL_OUTPUT]);
        has_mps &= plan->descriptors[rank].gpu == 0 || plan->descriptors[rank].has_mps;
        longest = MAX(longest, MAX(sides[GPUCOLL_INPUT].bytes, sides[GPUCOLL_OUTPUT].bytes));
    }
    plan->shape = (gpucoll_shape_t){.pattern = env->call->pattern,
                                    .root = env->call->root,
                                    .size = ctrl->size,
                                    .bytes = longest,
                                    .sm_count = fewest_sms_for_a_rank(plan, ctrl->size),
                                    .has_mps = has_mps,
                                    .may_stage = may_stage(env),
                                    .reduction = env->call->reduction,
                                    .members = plan->members,
                                    .model = &env->settings->model,
                                    .preferences = &env->settings->preferences};
}

static const char *why_bounced(const gpucoll_intranode_plan_t *plan, int rank, gpucoll_space_t side)
{
    const gpucoll_call_descriptor_t *descriptor = &plan->descriptors[rank];

    if (descriptor->reach[side] == GPUCOLL_REACH_HOST) {
        return "bounced: host memory";
    }
    if (plan->members[rank].sides[side].reach == GPUCOLL_REACH_MAPPED) {
        return "bounced: in place";
    }
    return descriptor->reach[side] == GPUCOLL_REACH_OWN ? gpucoll_loan_note(descriptor->loans[side])
                                                        : "bounced: mapping failed";
}

static const char *note_on(const gpucoll_intranode_planner_t *planner)
{
    const gpucoll_intranode_plan_t *plan = planner->plans[0];

    if (plan->choice.unmet != NULL) {
        return plan->choice.unmet;
    }
    if (plan->shape.host_scratch) {
        return planner->access == GPUCOLL_ACCESS_HOST_SCRATCH ? "GPU memory could not be mapped"
                                                              : "no room for scratch on a GPU";
    }
    if (planner->fallback_reason != NULL) {
        return planner->fallback_reason;
    }
    /* Kernels that reach only their own buffers stand in for the direct one, unless forced. */
    const bool is_forced = plan->shape.preferences->algorithm > GPUCOLL_ALGORITHM_DIRECT ||
                           plan->shape.preferences->protocol != GPUCOLL_PROTOCOL_AUTO;
    const bool could_be_direct =
        plan->choice.workers > 0 || (plan->choice.levels == GPUCOLL_LEVELS_NONE && !is_forced);

    for (int rank = 0; could_be_direct && rank < plan->shape.size; rank++) {
        for (gpucoll_space_t side = 0; side <= GPUCOLL_OUTPUT; side++) {
            if (gpucoll_bounce_applies(&plan->shape, &plan->choice, rank, side)) {
                return why_bounced(plan, rank, side);
            }
        }
    }
    return "";
}

void gpucoll_planner_choose(gpucoll_intranode_planner_t *planner)
{
    gpucoll_intranode_plan_t *plan = planner->plans[0];

    for (int rank = 0; plan->access != GPUCOLL_ACCESS_BUFFERS && rank < plan->shape.size; rank++) {
        for (int side = 0; side < GPUCOLL_SIDES; side++) {
            gpucoll_reach_t *reach = &plan->members[rank].sides[side].reach;

            *reach = *reach == GPUCOLL_REACH_MAPPED ? GPUCOLL_REACH_OWN : *reach;
        }
    }
    plan->shape.host_scratch = plan->access == GPUCOLL_ACCESS_HOST_SCRATCH;
    plan->shape.fabric = &planner->fabric;
    plan->choice = gpucoll_plan_choose(&plan->shape);
    plan->orders_by_stream = false;
    plan->path = (gpucoll_path_t){.algorithm = gpucoll_choice_name(&plan->choice),
                                  .protocol = gpucoll_protocol_name(plan->choice.protocol),
                                  .transport = "ipc",
                                  .note = note_on(planner)};
    plan->pass = GPUCOLL_NO_PASS;
}

/* Memory may be had later, but GPUs that cannot map each other's scratch never will. */
bool gpucoll_planner_step_down(gpucoll_intranode_planner_t *planner, gpucoll_status_t cause)
{
    gpucoll_intranode_plan_t *plan = planner->plans[0];

    if (plan->access == GPUCOLL_ACCESS_HOST_SCRATCH ||
        (cause != GPUCOLL_ERR_UNREACHABLE && cause != GPUCOLL_ERR_NO_MEMORY)) {
        return false;
    }
    if (++plan->access == GPUCOLL_ACCESS_HOST_SCRATCH && cause == GPUCOLL_ERR_UNREACHABLE) {
        planner->access = GPUCOLL_ACCESS_HOST_SCRATCH;
    }
    return true;
}

void gpucoll_planner_init(gpucoll_intranode_planner_t *planner, int ranks)
{
    planner->ranks = gpucoll_vital_calloc((size_t)ranks, sizeof *planner->ranks);
    planner->gpus = gpucoll_vital_calloc((size_t)ranks, sizeof *planner->gpus);
}

void gpucoll_planner_destroy(gpucoll_intranode_planner_t *planner)
{
    for (int i = 0; i < GPUCOLL_KEPT_PLANS && planner->plans[i] != NULL; i++) {
        gpucoll_schedule_destroy(&planner->plans[i]->schedule);
        free(planner->plans[i]);
    }
    free(planner->gpus);
    free(planner->ranks);
}

static gpucoll_intranode_plan_t *create_plan(gpucoll_intranode_planner_t *planner,
                                             const gpucoll_ctrl_t *ctrl)
{
    const size_t ranks = (size_t)ctrl->size;
    const size_t spaces = (GPUCOLL_SCRATCH + 1) * ranks;
    gpucoll_intranode_plan_t *plan = gpucoll_vital_calloc(
        1, sizeof *plan + ranks * (sizeof *plan->descriptors + sizeof *plan->members + 1) +
               spaces * sizeof(gpucoll_peer_memory_t *));

    plan->rank = ctrl->rank;
    plan->ranks = planner->ranks;
    plan->descriptors = (gpucoll_call_descriptor_t *)(plan + 1);
    plan->members = (gpucoll_member_t *)(plan->descriptors + ranks);
    plan->mapped = (gpucoll_peer_memory_t **)(plan->members + ranks);
    plan->spaces = (uint8_t *)(plan->mapped + spaces);
    for (int rank = 0; rank < ctrl->size; rank++) {
        for (gpucoll_space_t space = 0; space <= GPUCOLL_SCRATCH; space++) {
            plan->ranks[rank][space].owner = gpucoll_ctrl_entry(ctrl, rank)->process;
        }
        plan->ranks[rank][GPUCOLL_SCRATCH].is_scratch = true;
    }
    return plan;
}

/* Only multicast cares where a buffer lies, and only within a granule. */
static bool binds_alike(const gpucoll_call_descriptor_t *a, const gpucoll_call_descriptor_t *b,
                        gpucoll_space_t side)
{
    return !a->bindable[side] ||
           (a->regions[side].address - b->regions[side].address) % GPUCOLL_GRANULE_BYTES == 0;
}

static bool are_alike(const gpucoll_call_descriptor_t *a, const gpucoll_call_descriptor_t *b)
{
    const size_t start = offsetof(gpucoll_call_descriptor_t, loans);

    return a->bytes == b->bytes && binds_alike(a, b, GPUCOLL_INPUT) &&
           binds_alike(a, b, GPUCOLL_OUTPUT) &&
           memcmp((const char *)a + start, (const char *)b + start, sizeof *a - start) == 0;
}

uint16_t gpucoll_planner_match(const gpucoll_intranode_planner_t *planner,
                               const gpucoll_task_env_t *env)
{
    uint16_t fitting = 0;

    for (int i = 0; i < GPUCOLL_KEPT_PLANS && planner->plans[i] != NULL; i++) {
        const gpucoll_intranode_plan_t *plan = planner->plans[i];

        if (plan->shape.pattern == env->call->pattern && plan->choice.passes > 0 &&
            plan->access == planner->access &&
            are_alike(&plan->descriptors[plan->rank], &env->buffers.descriptor)) {
            fitting |= 1U << i;
        }
    }
    return fitting;
}

static void make_latest(gpucoll_intranode_planner_t *planner, int index)
{
    gpucoll_intranode_plan_t **plans = planner->plans;

    for (int i = index; i > 0; i--) {
        gpucoll_intranode_plan_t *plan = plans[i];

        plans[i] = plans[i - 1];
        plans[i - 1] = plan;
    }
}

bool gpucoll_planner_recall(gpucoll_intranode_planner_t *planner, const gpucoll_ctrl_t *ctrl)
{
    const gpucoll_ctrl_t round = *ctrl; /* which the stores below cannot be taken to change */
    gpucoll_rank_memory_t *ranks = planner->ranks;
    uint16_t fitting = UINT16_MAX;

    for (int rank = 0; rank < round.size; rank++) {
        const gpucoll_call_descriptor_t *descriptor = gpucoll_descriptor_of(&round, rank);

        ranks[rank][GPUCOLL_INPUT].region = descriptor->regions[GPUCOLL_INPUT];
        ranks[rank][GPUCOLL_OUTPUT].region = descriptor->regions[GPUCOLL_OUTPUT];
        fitting &= descriptor->fitting_plans;
    }
    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        ranks[round.rank][side].address = ranks[round.rank][side].region.address;
    }
    if (fitting != 0) {
        make_latest(planner, __builtin_ctz(fitting));
    }
    return fitting != 0;
}

/* It takes the place of one that is not valid, or else of the oldest. */
void gpucoll_planner_add(gpucoll_intranode_planner_t *planner, const gpucoll_task_env_t *env)
{
    gpucoll_intranode_plan_t **plans = planner->plans;
    int i = 0;

    while (i < GPUCOLL_KEPT_PLANS - 1 && plans[i] != NULL && plans[i]->choice.passes > 0) {
        i++;
    }
    if (plans[i] == NULL) {
        plans[i] = create_plan(planner, &env->team->ctrl);
    }
    plans[i]->access = planner->access;
    plans[i]->choice.passes = 0;
    take_shape(plans[i], env);
    make_latest(planner, i);
}

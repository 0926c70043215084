#include "opal/mca/common/gpucoll/coll/tasks/intranode/lending.h"

#include <sys/param.h>

#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/cuda/vmm_range.h"

/* The share of their own cost that mappings of that allocation would save this call. */
static double saving_of(const gpucoll_task_env_t *env, uint64_t id, bool is_time_sliced)
{
    double saving = 0;

    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        if (env->buffers.descriptor.regions[side].id == id) {
            saving += gpucoll_plan_mapping_share(&env->settings->model, env->team->params.size,
                                                 gpucoll_side_bytes(&env->call->sides[side]),
                                                 !is_time_sliced);
        }
    }
    return saving / gpucoll_pieces_of(id);
}

/* A forced NVLS could not be had without the buffers of ranks that share a GPU. */
static bool maps_at_once(const gpucoll_task_env_t *env)
{
    const int forced = env->settings->preferences.algorithm;

    return env->persistent || env->has_persistent_parent || env->settings->map_at_once ||
           forced == GPUCOLL_ALGORITHM_NVLS || forced == GPUCOLL_ALGORITHM_NVLS_TREE;
}

static gpucoll_loan_t request(const gpucoll_task_env_t *env, const gpucoll_fabric_t *fabric,
                              gpucoll_space_t side)
{
    const gpucoll_context_t *context = env->buffers.contexts[side];
    const gpucoll_region_t region = env->buffers.descriptor.regions[side];
    const int ranks = env->team->params.size;
    gpucoll_allocation_t allocation;

    if (!gpucoll_env_may_lend_buffers(env)) {
        return GPUCOLL_LOAN_DISABLED;
    }
    if (ranks == 1) {
        return GPUCOLL_LOAN_KEPT;
    }
    if (!gpucoll_allocation_find(region.address, region.id, &allocation)) {
        return GPUCOLL_LOAN_PRIVATE;
    }
    /* Our own has bounds of its own, so it is lent at once, and takes up no room. */
    if (allocation.base == env->scratch) {
        allocation.bytes = 0;
        return gpucoll_loan_request(context, &allocation, 1);
    }
    /* Where ranks take turns on a GPU, two bounces cost about as much as the mappings. */
    const bool is_time_sliced = !context->has_mps && fabric->gpus > 0 && fabric->gpus < ranks;
    const double saving = saving_of(env, allocation.id, is_time_sliced);
    const gpucoll_loan_t loan = gpucoll_loan_request(
        context, &allocation,
        maps_at_once(env) ? 1
                          : MAX(saving, is_time_sliced ? 0.5 / gpucoll_pieces_of(region.id) : 0));
    const bool is_worth_it =
        saving >= 1 || (env->persistent && allocation.bytes <= gpucoll_loan_limit(context));

    /* Memory cannot be freed under a call, so a mapping that ends with it needs no room. */
    return loan != GPUCOLL_LOAN_KEPT && is_worth_it ? GPUCOLL_LOAN_FOR_THE_CALL : loan;
}

GPUCOLL_OUT_OF_LINE static void decide_each(gpucoll_task_env_t *env, const gpucoll_fabric_t *fabric)
{
    gpucoll_call_descriptor_t *descriptor = &env->buffers.descriptor;
    gpucoll_loan_t loan = GPUCOLL_LOAN_KEPT;
    uint64_t decided_id = 0;

    for (gpucoll_space_t side = 0; side <= GPUCOLL_OUTPUT; side++) {
        if (descriptor->reach[side] != GPUCOLL_REACH_MAPPED) {
            continue;
        }
        loan = descriptor->regions[side].id == decided_id ? loan : request(env, fabric, side);
        decided_id = descriptor->regions[side].id;
        if (loan == GPUCOLL_LOAN_FOR_THE_CALL) {
            descriptor->loans[side] = (uint8_t)loan;
            descriptor->bindable[side] = false;
        } else if (loan != GPUCOLL_LOAN_KEPT) {
            gpucoll_descriptor_refuse_loan(descriptor, side, loan);
        }
    }
}

void gpucoll_lending_decide(gpucoll_task_env_t *env, const gpucoll_fabric_t *fabric)
{
    const gpucoll_region_t *regions = env->buffers.descriptor.regions;

    if (env->context != NULL && (!gpucoll_loans_renew(env->context, regions[GPUCOLL_INPUT].id,
                                                      regions[GPUCOLL_OUTPUT].id) ||
                                 !gpucoll_env_may_lend_buffers(env))) {
        decide_each(env, fabric);
    }
}

/* A round follows, so a recalled buffer is unmapped before its owner can free it. */
void gpucoll_lending_end_loans(const gpucoll_task_env_t *env, const gpucoll_intranode_plan_t *plan)
{
    gpucoll_imports_hold();
    for (int rank = 0; rank < plan->shape.size; rank++) {
        for (int side = 0; side < GPUCOLL_SIDES; side++) {
            if (gpucoll_loan_ends(plan->descriptors[rank].loans[side])) {
                gpucoll_import_drop(plan->ranks[rank][side].owner,
                                    plan->ranks[rank][side].region.id);
            }
        }
    }
    if (gpucoll_env_may_drain(env)) {
        gpucoll_releases_drain();
    }
    gpucoll_imports_unhold();
}

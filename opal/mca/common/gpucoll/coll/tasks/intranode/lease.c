#include "opal/mca/common/gpucoll/coll/tasks/intranode/lease.h"

#include <sys/param.h>

#include "opal/mca/common/gpucoll/coll/kernel.h"
#include "opal/mca/common/gpucoll/coll/order.h"
#include "opal/mca/common/gpucoll/coll/tasks/intranode/agreement.h"
#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/memory/wire.h"

/* A rank's record in the round of leases. */
typedef struct offer {
    uint64_t names[GPUCOLL_OBJECTS];
    gpucoll_region_t scratch;
    uint64_t mark;
    bool behind_stream; /* the program's work comes first */
} offer_t;

static atomic_flag early_lease_is_out = ATOMIC_FLAG_INIT;

static const offer_t *offer_of(const gpucoll_ctrl_t *ctrl, int rank)
{
    return (const offer_t *)gpucoll_ctrl_record(ctrl, rank)->body;
}

static gpucoll_status_t take(gpucoll_lease_t *lease)
{
    static const gpucoll_contents_t contents[] = {[GPUCOLL_PROTOCOL_LL] = GPUCOLL_PACKETS,
                                                  [GPUCOLL_PROTOCOL_LL128] = GPUCOLL_LINES,
                                                  [GPUCOLL_PROTOCOL_SIMPLE] = GPUCOLL_PLAIN_DATA};
    const gpucoll_task_env_t *env = lease->env;
    const gpucoll_intranode_plan_t *plan = lease->plan;
    const gpucoll_scratch_need_t need =
        gpucoll_plan_scratch(&plan->shape, &plan->choice, plan->rank);

    if (gpucoll_choice_multicasts(&plan->choice)) {
        GPUCOLL_TRY(gpucoll_queue_take_equipped(env->context, &lease->queue));
        return gpucoll_multicasts_lease(&lease->multicasts, env, plan, lease->queue);
    }
    if (need == GPUCOLL_SCRATCH_NONE) {
        return GPUCOLL_OK;
    }
    if (need == GPUCOLL_SCRATCH_ON_GPU && lease->queue == NULL) {
        GPUCOLL_TRY(gpucoll_queue_take(env->context, &lease->queue));
    }
    return gpucoll_scratch_lease(
        &(gpucoll_scratch_spec_t){need == GPUCOLL_SCRATCH_ON_GPU ? lease->queue : NULL,
                                  env->context, contents[plan->choice.protocol]},
        &lease->scratch);
}

static inline void give_back(gpucoll_lease_t *lease)
{
    if (lease->multicasts.env != NULL) {
        gpucoll_multicasts_release(&lease->multicasts);
    }
    if (lease->scratch != NULL) {
        gpucoll_scratch_release(lease->scratch);
        lease->scratch = NULL;
    }
    if (lease->is_early) {
        lease->is_early = false;
        atomic_flag_clear(&early_lease_is_out);
    }
}

static void post(const gpucoll_lease_t *lease, gpucoll_status_t status, bool behind_stream)
{
    offer_t offer = {.behind_stream = behind_stream};

    if (lease->scratch != NULL) {
        offer.scratch = lease->scratch->region;
        offer.mark = lease->scratch->mark;
    } else {
        offer.mark = gpucoll_multicasts_offer(&lease->multicasts, offer.names);
    }
    gpucoll_ctrl_post(&lease->env->team->ctrl, status, gpucoll_explanation(), &offer, sizeof offer);
}

void gpucoll_lease_post(gpucoll_lease_t *lease)
{
    const bool behind_stream = !gpucoll_order_test(lease->env->order, lease->env);

    post(lease, behind_stream ? GPUCOLL_BUSY : take(lease), behind_stream);
}

void gpucoll_lease_post_early(gpucoll_lease_t *lease)
{
    lease->is_early = !atomic_flag_test_and_set(&early_lease_is_out);
    post(lease, lease->is_early ? take(lease) : GPUCOLL_BUSY, true);
}

bool gpucoll_lease_withdraw(gpucoll_lease_t *lease)
{
    const gpucoll_ctrl_t *ctrl = &lease->env->team->ctrl;

    give_back(lease);
    for (int rank = 0; rank < ctrl->size; rank++) {
        if (offer_of(ctrl, rank)->behind_stream) {
            return true;
        }
    }
    return false;
}

bool gpucoll_lease_post_in_turn(gpucoll_lease_t *lease)
{
    const gpucoll_ctrl_t *ctrl = &lease->env->team->ctrl;

    for (int rank = 0; rank < ctrl->size; rank++) {
        if (gpucoll_ctrl_entry(ctrl, rank)->process < gpucoll_wire_self &&
            gpucoll_ctrl_next_record(ctrl, rank) == NULL) {
            return false;
        }
    }
    const gpucoll_status_t status = take(lease);

    if (status == GPUCOLL_BUSY) {
        give_back(lease);
        return false;
    }
    post(lease, status, false);
    return true;
}

static gpucoll_status_t wipe_scratch(const gpucoll_lease_t *lease)
{
    if (lease->scratch->context == NULL) {
        return gpucoll_scratch_wipe(lease->scratch, NULL);
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(lease->queue->context);
    const gpucoll_status_t status = gpucoll_scratch_wipe(lease->scratch, lease->queue);

    gpucoll_context_leave(visit);
    return status;
}

gpucoll_status_t gpucoll_lease_accept(gpucoll_lease_t *lease, bool tests_lines)
{
    const gpucoll_intranode_plan_t *plan = lease->plan;
    const gpucoll_ctrl_t *ctrl = &lease->env->team->ctrl;
    const uint64_t last_flag = lease->env->settings->flag_mask;
    const uint64_t test_span = tests_lines ? GPUCOLL_LINE_TEST_ROUNDS : 0;
    const uint64_t span = plan->choice.sequence_span * plan->choice.passes;
    uint64_t highest = 0;

    for (int rank = 0; rank < ctrl->size; rank++) {
        gpucoll_peer_memory_t *scratch = &plan->ranks[rank][GPUCOLL_SCRATCH];

        scratch->region = offer_of(ctrl, rank)->scratch;
        scratch->address = scratch->region.address;
        highest = MAX(highest, offer_of(ctrl, rank)->mark);
    }
    if (gpucoll_choice_multicasts(&plan->choice)) {
        lease->sequence = MAX(highest, GPUCOLL_ARENA_TEST_MARK) + 1;
        return GPUCOLL_OK;
    }
    /* Flags would wrap. Peers launch only after the next round, so there is time to start anew. */
    const bool wraps = highest + test_span + span > last_flag;

    lease->sequence = (wraps ? 1 : highest + 1) + test_span;
    if (lease->scratch == NULL) {
        return GPUCOLL_OK;
    }
    const gpucoll_status_t status =
        wraps || lease->scratch->dirty ? wipe_scratch(lease) : GPUCOLL_OK;

    lease->scratch->mark = status != GPUCOLL_OK ? last_flag + 1 : lease->sequence - 1 + span;
    return status;
}

const char *gpucoll_lease_transport(const gpucoll_lease_t *lease)
{
    if (gpucoll_choice_multicasts(&lease->plan->choice)) {
        return "multicast";
    }
    for (int rank = 0; rank < lease->plan->shape.size; rank++) {
        if (gpucoll_region_is_segment(lease->plan->ranks[rank][GPUCOLL_SCRATCH].region)) {
            return "shm";
        }
    }
    return "ipc";
}

/* A persistent call may have the buffers from an earlier start. */
static gpucoll_status_t map(gpucoll_lease_t *lease, size_t count)
{
    gpucoll_context_t *context = lease->env->context;

    /* A context that is never idle can close no mapping, so in the end it opens no more. */
    if (lease->mappings < lease->plan->mapped_buffers &&
        gpucoll_releases_bytes() > context->mapping_budget) {
        return gpucoll_fail(GPUCOLL_ERR_UNREACHABLE, "too many mappings wait to be closed");
    }
    if (!lease->may_map) {
        return gpucoll_fail(GPUCOLL_ERR_UNREACHABLE, "no gpuproxy component reaches a peer");
    }
    if (gpucoll_imports_acquire(context, lease->plan->mapped + lease->mappings,
                                count - lease->mappings) != GPUCOLL_OK) {
        return GPUCOLL_ERR_UNREACHABLE;
    }
    lease->mappings = count;
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_lease_equip(gpucoll_lease_t *lease, bool tests_lines)
{
    gpucoll_intranode_plan_t *plan = lease->plan;

    GPUCOLL_TRY(gpucoll_pass_ready(plan, 0));
    if (!plan->launches_anything) {
        return GPUCOLL_OK;
    }
    GPUCOLL_TRY(gpucoll_queue_take_equipped(lease->env->context, &lease->queue));
    if (lease->env->buffers.descriptor.strided && !lease->has_tables) {
        GPUCOLL_TRY(gpucoll_block_list_upload_tables(lease->env, lease->queue));
        lease->has_tables = true;
    }
    const size_t count = tests_lines ? plan->mapped_with_line_test : plan->mapped_with_scratch;

    return count > lease->mappings ? map(lease, count) : GPUCOLL_OK;
}

static void keep_mappings(gpucoll_lease_t *lease, size_t count)
{
    if (lease->mappings > count) {
        gpucoll_imports_release(lease->plan->mapped + count, lease->mappings - count);
        lease->mappings = count;
    }
}

/* A mapping that is not kept should be gone before its owner's call returns. */
void gpucoll_lease_unmap(gpucoll_lease_t *lease)
{
    if (!lease->plan->ends_loans || lease->queue == NULL || !gpucoll_env_may_drain(lease->env) ||
        gpucoll_env_has_failed(lease->env)) {
        keep_mappings(lease, 0);
        return;
    }
    /* Our kernel has reported, but the context is busy until it has ended. */
    gpucoll_queue_await(lease->queue);
    gpucoll_imports_hold();
    keep_mappings(lease, 0);
    gpucoll_releases_retry();
    gpucoll_imports_unhold();
}

void gpucoll_lease_retire(const gpucoll_lease_t *lease)
{
    if (lease->scratch != NULL) {
        gpucoll_scratch_retire(lease->scratch);
    }
    gpucoll_multicasts_retire(&lease->multicasts);
}

void gpucoll_lease_release(gpucoll_lease_t *lease, bool is_prepared)
{
    keep_mappings(lease, is_prepared ? lease->plan->mapped_buffers : 0);
    give_back(lease);
    lease->has_tables &= is_prepared;
    if (lease->queue != NULL && !lease->has_tables) {
        gpucoll_queue_give_back(lease->queue);
        lease->queue = NULL;
    }
}

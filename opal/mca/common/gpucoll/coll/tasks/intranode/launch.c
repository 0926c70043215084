/* Launches the kernels that wait for those of other ranks. */
#include "opal/mca/common/gpucoll/coll/tasks/intranode/execution.h"

#include <sys/param.h>

#include "opal/mca/common/gpucoll/coll/kernel.h"
#include "opal/mca/common/gpucoll/plan/fused.h"

static uint64_t scratch_of(const gpucoll_intranode_plan_t *plan, int rank)
{
    return rank < 0 ? 0 : plan->ranks[rank][GPUCOLL_SCRATCH].address;
}

static uint64_t own_address(const gpucoll_intranode_plan_t *plan, gpucoll_space_t side)
{
    return gpucoll_place_address(plan, plan->schedule.own_places[side]);
}

gpucoll_status_t gpucoll_launch_line_test(const gpucoll_launch_t *launch)
{
    const gpucoll_intranode_plan_t *plan = launch->plan;
    gpucoll_line_test_arguments_t arguments = {
        .frame = launch->frame, .rank = (uint32_t)plan->rank, .size = (uint32_t)plan->shape.size};

    arguments.frame.sequence -= GPUCOLL_LINE_TEST_ROUNDS;
    for (int rank = 0; rank < plan->shape.size; rank++) {
        arguments.scratch_buffers[rank] = scratch_of(plan, rank);
    }
    return gpucoll_queue_launch(launch->queue, GPUCOLL_KERNEL_LINE_TEST, 1, &arguments);
}

static gpucoll_fused_arguments_t fused_arguments(const gpucoll_launch_t *launch)
{
    const gpucoll_intranode_plan_t *plan = launch->plan;
    const gpucoll_fused_stage_t *stage = &plan->schedule.fused;
    gpucoll_fused_arguments_t arguments = {.frame = launch->frame,
                                           .fused = stage->fused,
                                           .scratch = stage->scratch,
                                           .cut = stage->cut,
                                           .local_rank = (uint32_t)plan->rank,
                                           .reduction = plan->shape.reduction,
                                           .sums_in_floats = gpucoll_sums_in_floats(&plan->shape)};

    for (int rank = 0; rank < plan->shape.size; rank++) {
        arguments.scratch_buffers[rank] = scratch_of(plan, rank);
    }
    return arguments;
}

gpucoll_status_t gpucoll_launch_fused(const gpucoll_launch_t *launch)
{
    gpucoll_fused_arguments_t arguments = fused_arguments(launch);

    arguments.input = own_address(launch->plan, GPUCOLL_INPUT);
    arguments.output = own_address(launch->plan, GPUCOLL_OUTPUT);
    gpucoll_fused_note_alignment(&arguments, arguments.input | arguments.output);
    return gpucoll_queue_launch(launch->queue,
                                arguments.cut.chunk_bytes == 0 ? GPUCOLL_KERNEL_PAUSING_SHORT_FUSED
                                                               : GPUCOLL_KERNEL_PAUSING_FUSED,
                                arguments.cut.blocks, &arguments);
}

/* The strided kernel's arguments start with the plain one's. */
gpucoll_status_t gpucoll_launch_fused_list(const gpucoll_launch_t *launch)
{
    const gpucoll_intranode_plan_t *plan = launch->plan;
    const gpucoll_member_t *member = &plan->shape.members[plan->rank];
    gpucoll_fused_strided_arguments_t arguments = {.list.common = fused_arguments(launch),
                                                   .tables = launch->queue->tables};
    gpucoll_fused_list_arguments_t *list = &arguments.list;
    uint64_t addresses = 0;

    list->overwrites_input = member->in_place && plan->shape.pattern == GPUCOLL_REDUCE_SCATTER;
    for (uint32_t i = 0; i < launch->stage->move_count; i++) {
        const gpucoll_move_t *move = &launch->stage->moves[i];
        const gpucoll_place_t from = plan->schedule.places[move->first_place];
        const gpucoll_place_t to = plan->schedule.places[move->first_place + move->source_count];
        const bool sends = to.space == GPUCOLL_SCRATCH;
        const gpucoll_strided_t block = gpucoll_place_locate(plan, sends ? from : to);
        const uint32_t index = sends ? list->send_count++ : list->receive_count++;
        gpucoll_listed_block_t *listed = sends ? &list->sends[index] : &list->receives[index];

        *listed = (gpucoll_listed_block_t){.address = block.address,
                                           .bytes = move->bytes,
                                           .receiver = (uint64_t)to.rank,
                                           .slot = sends ? to.block : from.block};
        if (member->strided) {
            listed->layout = gpucoll_fused_layout(&arguments.layouts, &block.strides);
            arguments.table_offsets[(sends ? 0 : GPUCOLL_MAX_FAN) + index] =
                (uint32_t)(block.table - arguments.tables);
            arguments.has_tables |= block.strides.run_count > 0;
            addresses |= block.strides.unit | move->bytes;
        }
        list->reduced_slots = move->source_count > 1 ? (uint8_t)move->source_count : 0;
        addresses |= block.address;
    }
    gpucoll_fused_note_alignment(&list->common, addresses);
    return gpucoll_queue_launch(
        launch->queue, member->strided ? GPUCOLL_KERNEL_FUSED_STRIDED : GPUCOLL_KERNEL_FUSED_LIST,
        list->common.cut.blocks, &arguments);
}

gpucoll_status_t gpucoll_launch_steps(const gpucoll_launch_t *launch)
{
    const gpucoll_intranode_plan_t *plan = launch->plan;
    const gpucoll_program_t *program = &plan->schedule.program;
    gpucoll_steps_arguments_t arguments = {.frame = launch->frame,
                                           .input = own_address(plan, GPUCOLL_INPUT),
                                           .output = own_address(plan, GPUCOLL_OUTPUT),
                                           .scratch = scratch_of(plan, plan->rank),
                                           .incoming_slots = GPUCOLL_SCRATCH_DATA_OFFSET,
                                           .outgoing_slots = GPUCOLL_SCRATCH_DATA_OFFSET,
                                           .reduction = plan->shape.reduction,
                                           .program = *program};

    for (uint32_t route = 0; route < program->route_count; route++) {
        for (int link = 0; link < GPUCOLL_MAX_LINKS; link++) {
            arguments.from_scratch[route][link] =
                scratch_of(plan, program->routes[route].from[link].rank);
            arguments.to_scratch[route][link] =
                scratch_of(plan, program->routes[route].to[link].rank);
        }
    }
    return gpucoll_queue_launch(launch->queue, gpucoll_executor_of(plan->choice.protocol),
                                program->channels, &arguments);
}

static gpucoll_end_t end_at(gpucoll_place_t place)
{
    if (place.space == GPUCOLL_ARENA) {
        return place.rank == GPUCOLL_EVERYWHERE ? GPUCOLL_END_EVERY_ARENA : GPUCOLL_END_ARENA;
    }
    return place.rank == GPUCOLL_EVERYWHERE ? GPUCOLL_END_BOUND : GPUCOLL_END_BUFFERS;
}

/* The kernel works out where in the arena a chunk lies. */
static uint64_t multicast_address_of(const gpucoll_launch_t *launch, gpucoll_place_t place)
{
    const gpucoll_intranode_plan_t *plan = launch->plan;

    if (end_at(place) != GPUCOLL_END_BOUND) {
        return place.space == GPUCOLL_ARENA ? 0 : gpucoll_place_address(plan, place);
    }
    const gpucoll_multicast_t *object = launch->objects[place.space];

    place.rank = plan->rank;
    place.space = gpucoll_plan_bound_side(&plan->shape, place.rank, place.space);
    return object->multicast_address +
           (gpucoll_place_address(plan, place) - object->spec.region.address);
}

/* Each move is a phase of the one kernel. */
gpucoll_status_t gpucoll_launch_multicast(const gpucoll_launch_t *launch)
{
    const gpucoll_intranode_plan_t *plan = launch->plan;
    const gpucoll_schedule_t *schedule = &plan->schedule;
    const gpucoll_choice_t *choice = &plan->choice;
    const gpucoll_multicast_t *arena = launch->objects[GPUCOLL_ARENA_OBJECT];
    gpucoll_multicast_arguments_t arguments = {
        .frame = launch->frame,
        .arena = choice->levels == GPUCOLL_LEVELS_IN_ARENA ? arena->unicast_address : 0,
        .every_arena = arena->multicast_address,
        .reduction = plan->shape.reduction,
        .multimem = gpucoll_multimem_of(plan->shape.reduction),
        .gpu = gpucoll_leaders_below(&plan->shape, plan->rank),
        .gpus = (uint32_t)plan->shape.fabric->gpus,
        .stripes = choice->effort.stripes,
        .chunk_bytes = choice->chunk_bytes,
        .turns = choice->loops + schedule->lag,
        .phase_count = launch->stage->move_count};

    for (uint32_t i = 0; i < schedule->place_count; i++) {
        arguments.addresses[i] = multicast_address_of(launch, schedule->places[i]);
    }
    for (uint32_t i = 0; i < arguments.phase_count; i++) {
        const gpucoll_move_t *move = &schedule->moves[i];
        const gpucoll_place_t from = schedule->places[move->first_place];
        const gpucoll_place_t to = schedule->places[move->first_place + move->source_count];

        arguments.phases[i] = (gpucoll_multicast_phase_t){
            .bytes = move->bytes,
            .first_address = (uint16_t)move->first_place,
            .source_count = (uint8_t)move->source_count,
            .destination_count = (uint8_t)move->destination_count,
            .from = (uint8_t)end_at(from),
            .to = (uint8_t)end_at(to),
            .stripe = (uint8_t)(from.space == GPUCOLL_ARENA ? from.block : to.block),
            .lag = move->lag};
    }
    return gpucoll_queue_launch(launch->queue, GPUCOLL_KERNEL_MULTICAST, (unsigned)choice->channels,
                                &arguments);
}

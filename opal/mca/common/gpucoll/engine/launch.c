/* Turns a stage into a kernel's arguments. */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <string.h>
#include <sys/param.h>

enum { MOVE_ROW_BYTES = GPUCOLL_MOVE_THREADS * GPUCOLL_VECTOR_BYTES };

static gpucoll_frame_t frame_of(const gpucoll_op_t *op, bool resume)
{
    const gpucoll_track_t *track = op->track;

    return (gpucoll_frame_t){.control = op->queue->control,
                             .mailbox = (uint64_t)op->queue->mailbox,
                             .sequence = op->sequence,
                             .replay_span = op->kept ? (uint32_t)track->choice.sequence_span : 0,
                             .flag_mask = track->settings->flag_mask,
                             .budget_ns = op->kept ? 0 : track->settings->budget_ns,
                             .resume = resume};
}

static uint64_t lane_of(const gpucoll_op_t *op, int rank)
{
    return rank < 0 ? 0 : gpucoll_op_address(op, (gpucoll_place_t){rank, GPUCOLL_LANE, 0});
}

static uint64_t own_buffer(const gpucoll_op_t *op, gpucoll_space_t side)
{
    return op->call->sides[side].address;
}

/* A single worker has its GPU to itself. */
static uint64_t sms_for_moves(const gpucoll_op_t *op)
{
    const gpucoll_track_t *track = op->track;
    const bool shares = track->choice.workers > 1 && !track->settings->preferences.share_gpu;

    return (uint64_t)(shares ? track->shape.sm_count : op->context->sm_count);
}

static gpucoll_status_t launch_moves(const gpucoll_op_t *op, const gpucoll_stage_t *stage,
                                     CUstream stream)
{
    const gpucoll_schedule_t *schedule = &op->track->schedule;
    const gpucoll_move_t *move = &schedule->moves[stage->first_move];
    const uint32_t address_count = move->source_count + move->destination_count;
    const unsigned blocks = (unsigned)MIN(howmany(move->bytes, MOVE_ROW_BYTES), sms_for_moves(op));
    gpucoll_move_many_arguments_t many;
    uint64_t low_bits = op->call->reduction.padding != 0;

    for (uint32_t i = 0; i < address_count; i++) {
        many.addresses[i] = gpucoll_op_address(op, schedule->places[move->first_place + i]);
        low_bits |= many.addresses[i];
    }
    many.frame = frame_of(op, false);
    many.reduction = op->call->reduction;
    many.move_count = 1;
    many.moves[0] = (gpucoll_bound_move_t){.bytes = move->bytes,
                                           .source_count = (uint8_t)move->source_count,
                                           .destination_count = (uint8_t)move->destination_count,
                                           .aligned = low_bits % GPUCOLL_VECTOR_BYTES == 0};
    if (address_count > GPUCOLL_FEW_ADDRESSES) {
        return gpucoll_context_launch(op->context, GPUCOLL_KERNEL_MOVE_MANY, blocks, stream, &many);
    }
    gpucoll_move_arguments_t few = {many.frame, many.reduction, 1, {many.moves[0]}, {0}};
    memcpy(few.addresses, many.addresses, address_count * sizeof *few.addresses);
    return gpucoll_context_launch(op->context, GPUCOLL_KERNEL_MOVE, blocks, stream, &few);
}

static gpucoll_status_t launch_packets(const gpucoll_op_t *op, CUstream stream, bool resume)
{
    const gpucoll_shape_t *shape = &op->track->shape;
    const uint64_t rows = howmany(shape->bytes, (uint64_t)GPUCOLL_PACKETS_THREADS * GPUCOLL_VECTOR_BYTES);
    gpucoll_packets_arguments_t arguments = {.frame = frame_of(op, resume),
                                             .input = own_buffer(op, GPUCOLL_INPUT),
                                             .output = own_buffer(op, GPUCOLL_OUTPUT),
                                             .bytes = (uint32_t)shape->bytes,
                                             .reduction = op->call->reduction,
                                             .rank = (uint32_t)op->track->team.roster.rank,
                                             .size = (uint32_t)shape->size};

    for (int rank = 0; rank < shape->size; rank++) {
        arguments.lanes[rank] = lane_of(op, rank);
    }
    return gpucoll_context_launch(op->context, GPUCOLL_KERNEL_PACKETS,
                                  (unsigned)MIN(rows, (uint64_t)shape->sm_count), stream, &arguments);
}

static gpucoll_status_t launch_steps(const gpucoll_op_t *op, const gpucoll_stage_t *stage,
                                     CUstream stream, bool resume)
{
    const gpucoll_program_t *program = &op->track->schedule.program;
    gpucoll_steps_arguments_t arguments = {.frame = frame_of(op, resume),
                                           .input = own_buffer(op, GPUCOLL_INPUT),
                                           .output = own_buffer(op, GPUCOLL_OUTPUT),
                                           .lane = lane_of(op, op->track->team.roster.rank),
                                           .reduction = op->call->reduction,
                                           .program = *program};

    for (uint32_t route = 0; route < program->route_count; route++) {
        for (int link = 0; link < GPUCOLL_MAX_LINKS; link++) {
            arguments.from_lanes[route][link] = lane_of(op, program->routes[route].from[link].rank);
            arguments.to_lanes[route][link] = lane_of(op, program->routes[route].to[link].rank);
        }
    }
    return gpucoll_context_launch(op->context,
                                  stage->protocol == GPUCOLL_PROTOCOL_LL ? GPUCOLL_KERNEL_STEPS_LL
                                                                         : GPUCOLL_KERNEL_STEPS_SIMPLE,
                                  program->channels, stream, &arguments);
}

gpucoll_status_t gpucoll_launch_stage(const gpucoll_op_t *op, const gpucoll_stage_t *stage,
                                      CUstream stream, bool resume)
{
    if (stage->kind == GPUCOLL_STAGE_STEPS) {
        return launch_steps(op, stage, stream, resume);
    }
    return stage->protocol == GPUCOLL_PROTOCOL_LL ? launch_packets(op, stream, resume)
                                                  : launch_moves(op, stage, stream);
}

gpucoll_status_t gpucoll_launch_barrier(const gpucoll_op_t *op, CUstream stream)
{
    const gpucoll_roster_t *roster = &op->track->team.roster;
    gpucoll_barrier_arguments_t arguments = {
        .frame = frame_of(op, false), .rank = (uint32_t)roster->rank, .size = (uint32_t)roster->size};

    for (int rank = 0; rank < roster->size; rank++) {
        arguments.lanes[rank] = lane_of(op, rank);
    }
    return gpucoll_context_launch(op->context, GPUCOLL_KERNEL_BARRIER, 1, stream, &arguments);
}

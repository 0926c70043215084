/*
 * A transfer's flow. With GPUDirect RDMA a long, contiguous block is sent or received where it
 * lies. Otherwise it is packed or unpacked, chunk by chunk, in the transfer's slots.
 */
#include "opal/mca/common/gpucoll/transfer/active.h"

#include <sys/param.h>

#include "opal/mca/common/gpucoll/team/abort.h"
#include "opal/mca/common/gpucoll/transfer/flow.h"

/* A registration is kept, but the first costs as much as copying about this much. */
enum { BYTES_WORTH_REGISTERING = 1 << 20 };

static uint64_t first_slot(const gpucoll_active_t *active)
{
    const gpucoll_net_buffer_t *net_buffer = active->shared->net_buffer;

    return net_buffer->on_host.address + (active->sends ? net_buffer->size.fifo_bytes : 0) +
           (uint64_t)__builtin_ctz(active->slots) * gpucoll_transfer_slot_bytes(active->shared);
}

void gpucoll_active_write_abort(const gpucoll_active_t *active, gpucoll_abort_message_t *message)
{
    const gpucoll_failure_t *failure = active->transfer->failure;

    gpucoll_abort_message_write(message, active->agreed.name,
                                active->shared->params.team->params.rank, failure->status,
                                failure->explanation);
}

static bool send_abort(gpucoll_active_t *active)
{
    gpucoll_abort_message_t *message = (gpucoll_abort_message_t *)active->message;

    gpucoll_active_write_abort(active, message);
    gpucoll_team_send(active->shared->params.team, GPUCOLL_OOB_TAG_ABORT_MESSAGE,
                      active->transfer->rank, message, sizeof *message, &active->request);
    active->step = NULL;
    return true;
}

static void move_chunks(gpucoll_active_t *active)
{
    const gpucoll_net_buffer_t *net_buffer = active->shared->net_buffer;
    gpucoll_transfer_t *transfer = active->transfer;
    const uint64_t chunk_bytes = active->agreed.slot_bytes;
    const uint64_t ready = active->sends ? active->drained + GPUCOLL_FIFO_SLOTS : active->filled;
    _Atomic uint64_t *finished = active->sends ? &active->filled : &active->drained;

    while (*finished < active->chunks_moved &&
           gpucoll_copy_queue_has_reached(active->copies,
                                          active->marks[*finished % GPUCOLL_FIFO_SLOTS])) {
        ++*finished;
    }
    transfer->bytes_read = *finished * chunk_bytes;
    for (uint64_t chunk = active->chunks_moved;
         chunk < ready && chunk * chunk_bytes < active->agreed.bytes; chunk++) {
        const uint64_t slot = first_slot(active) + chunk % GPUCOLL_FIFO_SLOTS * chunk_bytes;
        const gpucoll_copy_t copy = {
            .block = &transfer->block,
            .start = chunk * chunk_bytes,
            .bytes = MIN(chunk_bytes, active->agreed.bytes - chunk * chunk_bytes),
            .host = slot,
            .packed = true,
            .to_host = active->sends};
        const uint64_t on_gpu = slot - (uint64_t)net_buffer->counters + net_buffer->counters_on_gpu;

        if (!gpucoll_active_may_move(active, copy.start + copy.bytes)) {
            break;
        }
        gpucoll_active_record(
            active, gpucoll_copy_queue_pack(active->copies, &copy, transfer->memory_type, on_gpu));
        active->marks[chunk % GPUCOLL_FIFO_SLOTS] = gpucoll_copy_queue_next_mark(active->copies);
        active->chunks_moved++;
        active->shared->steps++;
    }
}

bool gpucoll_active_drive_flow(gpucoll_active_t *active)
{
    const gpucoll_transfer_shared_t *shared = active->shared;
    const gpucoll_team_t *team = shared->inside_mpi ? shared->params.team : NULL;
    const gpucoll_status_t status = gpuproxy_flow_status(active->flow);

    if (status == GPUCOLL_BUSY && gpucoll_active_has_failed(active)) {
        gpuproxy_flow_abandon(active->flow);
    } else if (status == GPUCOLL_BUSY) {
        if (active->registration == NULL) {
            move_chunks(active);
        }
        if (team != NULL) {
            gpucoll_active_record(
                active, gpucoll_team_poll_abort(team, active->agreed.name, &active->polls));
        }
    }
    if (status == GPUCOLL_BUSY) {
        return false;
    }
    active->step = NULL;
    if (status != GPUCOLL_OK) {
        gpucoll_failure_record(
            active->transfer->failure,
            gpucoll_flow_failure(active->flow, shared->net_buffer, team, active->agreed.name));
        active->mark = gpucoll_copy_queue_next_mark(active->copies);
        active->step = send_abort;
    }
    return true;
}

static gpucoll_status_t open_flow(gpucoll_active_t *active)
{
    gpucoll_transfer_shared_t *shared = active->shared;
    const gpucoll_team_params_t *team = &shared->params.team->params;
    const gpucoll_transfer_t *transfer = active->transfer;
    const bool zero_copy = active->registration != NULL;
    gpuproxy_flow_params_t params = {
        .name = {active->agreed.name},
        .peer = active->peer,
        .rank = transfer->rank,
        .channel = (unsigned)((team->rank + transfer->rank) % team->size % GPUPROXY_MOST_PORTS),
        .sends = active->sends,
        .bytes = active->agreed.bytes,
        .registration = zero_copy ? active->registration : shared->net_buffer->on_host.registration,
        .address = zero_copy ? transfer->block.address : first_slot(active),
        .slot_bytes = active->agreed.slot_bytes,
        .is_buffer = zero_copy,
        .filled = &active->filled,
        .drained = &active->drained};

    gpucoll_net_buffer_offer_flush(shared->net_buffer, &params);
    shared->summary.used_flow = active->transfer->used_flow = true;
    shared->summary.used_zero_copy |= zero_copy;
    return gpuproxy_flow_open(active->flow, &params);
}

/* Memory that the NIC will not take goes through the slots. */
static bool open_when_registered(gpucoll_active_t *active)
{
    const gpucoll_status_t registered = active->registration != NULL
                                            ? gpuproxy_registration_status(active->registration)
                                            : GPUCOLL_OK;

    if (registered == GPUCOLL_BUSY) {
        return false;
    }
    if (registered != GPUCOLL_OK) {
        gpuproxy_registration_release(active->registration);
        active->registration = NULL;
    }
    if (!gpucoll_active_has_failed(active)) {
        gpucoll_active_record(active, open_flow(active));
    }
    active->step = gpucoll_active_has_failed(active) ? send_abort : gpucoll_active_drive_flow;
    return true;
}

static bool suits_zero_copy(const gpucoll_active_t *active, gpucoll_allocation_t *allocation)
{
    const gpucoll_transfer_shared_t *shared = active->shared;
    const gpucoll_transfer_t *transfer = active->transfer;
    const gpucoll_block_t *block = &transfer->block;

    return shared->net_buffer->on_gpu.registration != NULL && shared->params.zero_copy &&
           !gpucoll_error_state_may_be_outlived(shared->params.team->error_state) &&
           transfer->memory_type == GPUCOLL_IN_DEVICE && block->layout == NULL &&
           active->agreed.bytes >= BYTES_WORTH_REGISTERING && transfer->in_place == NULL &&
           gpucoll_span_classify(block->address, block->bytes, allocation) == block->bytes &&
           (allocation->kind == GPUCOLL_MEMORY_IPC || allocation->kind == GPUCOLL_MEMORY_VMM);
}

bool gpucoll_active_begin_flow(gpucoll_active_t *active)
{
    gpucoll_allocation_t allocation;

    if (!gpucoll_active_has_failed(active) && suits_zero_copy(active, &allocation)) {
        gpuproxy_register(allocation.base, allocation.bytes, active->shared->params.context,
                          allocation.id, &active->registration);
    }
    active->step = open_when_registered;
    return true;
}

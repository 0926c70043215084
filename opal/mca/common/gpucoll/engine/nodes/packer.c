#include "opal/mca/common/gpucoll/engine/nodes/packer.h"

#include <stdlib.h>

static bool is_padded(const gpucoll_op_t *op)
{
    return op->call->reduction.padding != 0;
}

uint64_t gpucoll_wire_bytes(const gpucoll_op_t *op, uint64_t data_bytes)
{
    return is_padded(op) ? data_bytes / op->vote.element_bytes * op->vote.element_extent
                         : data_bytes;
}

static bool kernels_reach(const gpucoll_op_t *op, gpucoll_space_t side)
{
    return op->context != NULL && op->contexts[side] == op->context &&
           op->vote.reach[side] != GPUCOLL_REACH_HOST;
}

bool gpucoll_side_is_direct(const gpucoll_op_t *op, gpucoll_space_t side)
{
    const gpucoll_side_t *blocks = &op->call->sides[side];

    return op->vote.reach[side] == GPUCOLL_REACH_NONE ||
           (blocks->listed == NULL && blocks->first.layout == NULL &&
            (op->context == NULL || kernels_reach(op, side)));
}

static gpucoll_status_t start_waiting_moves(gpucoll_packer_t *packer)
{
    const gpucoll_run_t rows = packer->rows;

    packer->rows.rows = 0;
    if (rows.rows > 0) {
        GPUCOLL_TRY(gpucoll_copy_rows(packer->queue, packer->to, packer->from, &rows));
    }
    if (packer->queue != NULL && packer->repacks != NULL && packer->repacks->count > 0) {
        return gpucoll_repacks_launch(packer->repacks, packer->op, packer->queue->stream,
                                      (gpucoll_frame_t){0});
    }
    return GPUCOLL_OK;
}

static bool continues(gpucoll_rows_t *rows, uint64_t count, uint64_t address)
{
    rows->pitch = count == 1 ? (int64_t)(address - rows->address) : rows->pitch;
    return address == rows->address + count * (uint64_t)rows->pitch;
}

/* The blocks of many ranks tend to be evenly spaced at both ends, and then take one copy. */
static gpucoll_status_t add_row(gpucoll_packer_t *packer, uint64_t to, uint64_t from,
                                uint64_t bytes)
{
    gpucoll_run_t *rows = &packer->rows;

    if (rows->rows > 0 && bytes == rows->bytes && continues(&packer->to, rows->rows, to) &&
        continues(&packer->from, rows->rows, from)) {
        rows->rows++;
        return GPUCOLL_OK;
    }
    GPUCOLL_TRY(rows->rows > 0 ? start_waiting_moves(packer) : GPUCOLL_OK);
    packer->to = (gpucoll_rows_t){.address = to};
    packer->from = (gpucoll_rows_t){.address = from};
    *rows = (gpucoll_run_t){.bytes = bytes, .rows = 1};
    return GPUCOLL_OK;
}

static gpucoll_status_t upload_table(gpucoll_packer_t *packer, const gpucoll_layout_t *layout)
{
    const size_t bytes = layout->run_count * sizeof(gpucoll_run_t);

    GPUCOLL_TRY(start_waiting_moves(packer));
    GPUCOLL_TRY(gpucoll_queue_reserve_tables(packer->queue, bytes));
    packer->uploaded = layout;
    return GPUCOLL_CUDA(cuMemcpyAsync, packer->queue->tables, (uint64_t)layout->runs, bytes,
                        packer->queue->stream);
}

static gpucoll_status_t add_repack(gpucoll_packer_t *packer, const gpucoll_parcel_t *parcel)
{
    const gpucoll_entry_t entry = gpucoll_entry_of(packer->op->call, parcel->block);

    if (packer->repacks == NULL && (packer->repacks = calloc(1, sizeof *packer->repacks)) == NULL) {
        return gpucoll_fail_no_memory();
    }
    if (entry.strides.run_count > 0 && packer->uploaded != parcel->block.layout) {
        GPUCOLL_TRY(upload_table(packer, parcel->block.layout));
    }
    if (packer->repacks->count == GPUCOLL_MAX_REPACKS) {
        GPUCOLL_TRY(start_waiting_moves(packer));
    }
    const gpucoll_strided_t ends[] = {
        {entry.address, parcel->start, packer->queue->tables, entry.strides},
        {.address = parcel->scratch_on_gpu}};

    gpucoll_repacks_add(packer->repacks, ends[packer->side], ends[!packer->side], parcel->bytes);
    return GPUCOLL_OK;
}

static gpucoll_status_t add(gpucoll_packer_t *packer, const gpucoll_parcel_t *parcel)
{
    const gpucoll_op_t *op = packer->op;
    const bool packs = packer->side == GPUCOLL_INPUT;
    gpucoll_copy_t copy = {&parcel->block,  parcel->start, parcel->bytes,
                           parcel->scratch, true,          packs};

    if (parcel->block.layout == NULL) {
        const uint64_t ends[] = {parcel->block.address + parcel->start, parcel->scratch};

        return add_row(packer, ends[packs], ends[!packs], parcel->bytes);
    }
    if (is_padded(op)) {
        copy.start = parcel->start / op->vote.element_extent * op->vote.element_bytes;
        copy.bytes = parcel->bytes / op->vote.element_extent * op->vote.element_bytes;
        copy.host -= parcel->start;
        copy.packed = false;
    } else if (parcel->scratch_on_gpu != 0 && kernels_reach(op, packer->side) &&
               op->context->module_status == GPUCOLL_OK) {
        return add_repack(packer, parcel);
    }
    return gpucoll_copy(&copy, packer->queue);
}

uint64_t gpucoll_packer_move(gpucoll_packer_t *packer, const gpucoll_parcel_t *parcel)
{
    gpucoll_op_t *op = packer->op;
    const bool on_gpu =
        op->contexts[packer->side] != NULL || parcel->scratch_on_gpu != 0 || packer->queue != NULL;

    if (parcel->bytes == 0) {
        return 0;
    }
    if (!on_gpu) {
        gpucoll_op_record(op, add(packer, parcel));
        gpucoll_op_record(op, start_waiting_moves(packer));
        return 0;
    }
    if (packer->queue == NULL) {
        gpucoll_op_record(op, gpucoll_queue_take(op->context, &packer->queue));
    }
    if (packer->queue != NULL) {
        const gpucoll_visit_t visit = gpucoll_context_enter(op->context);

        gpucoll_op_record(op, add(packer, parcel));
        gpucoll_context_leave(visit);
        packer->issued++;
    }
    return packer->issued;
}

static gpucoll_status_t watch(gpucoll_packer_t *packer)
{
    GPUCOLL_TRY(start_waiting_moves(packer));
    if (packer->recorded > packer->reached) {
        GPUCOLL_TRY(GPUCOLL_CUDA(cuEventQuery, packer->queue->event));
        packer->reached = packer->recorded;
    }
    packer->recorded = packer->issued;
    return packer->recorded > packer->reached
               ? GPUCOLL_CUDA(cuEventRecord, packer->queue->event, packer->queue->stream)
               : GPUCOLL_OK;
}

bool gpucoll_packer_poll(gpucoll_packer_t *packer)
{
    if (packer->reached == packer->issued) {
        return true;
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(packer->op->context);
    const gpucoll_status_t status = watch(packer);

    if (status > GPUCOLL_BUSY) {
        gpucoll_op_record(packer->op, status);
        gpucoll_driver.cuStreamSynchronize(packer->queue->stream);
        packer->recorded = packer->issued;
        packer->reached = packer->issued;
    }
    gpucoll_context_leave(visit);
    return packer->reached == packer->issued;
}

void gpucoll_packer_close(gpucoll_packer_t *packer)
{
    if (packer->queue != NULL) {
        gpucoll_queue_give_back(packer->queue);
    }
    free(packer->repacks);
}

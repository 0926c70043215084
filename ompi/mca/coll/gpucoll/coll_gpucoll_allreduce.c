#include "ompi/mca/coll/gpucoll/coll_gpucoll.h"

typedef struct allreduce {
    gpucoll_call_t super;
    const void *send;
    void *receive;
    int count;
    ompi_datatype_t *datatype;
    ompi_op_t *op;
    ompi_communicator_t *comm;
    mca_coll_gpucoll_module_t *module;
    int stock_error;
} allreduce_t;

/* Stock components run collectives of their own, on sub-communicators that select us too. */
static _Thread_local bool inside_stock;

static gpucoll_status_t hand_over(const gpucoll_call_t *super, const gpucoll_staged_t *staged)
{
    allreduce_t *call = (allreduce_t *)super;
    const bool was_inside = inside_stock;
    const void *send = call->send;
    void *receive = call->receive;
    int count = call->count;

    if (staged != NULL) {
        send = super->in_place ? MPI_IN_PLACE : (const void *)staged->addresses[GPUCOLL_INPUT];
        receive = (void *)staged->addresses[GPUCOLL_OUTPUT];
        count = (int)staged->elements;
    }
    inside_stock = true;
    call->stock_error =
        call->module->stock_allreduce(send, receive, count, call->datatype, call->op, call->comm,
                                      call->module->stock_allreduce_module);
    inside_stock = was_inside;
    return call->stock_error == OMPI_SUCCESS ? GPUCOLL_OK : GPUCOLL_ERR_HOST;
}

static int describe(allreduce_t *call)
{
    gpucoll_call_t *super = &call->super;
    const int error = mca_common_gpucoll_block(call->receive, (uint64_t)call->count, call->datatype,
                                               &super->sides[GPUCOLL_OUTPUT]);

    super->collective = GPUCOLL_ALLREDUCE;
    super->synchronizes = true;
    super->in_place = call->send == MPI_IN_PLACE;
    super->sides[GPUCOLL_INPUT] = super->sides[GPUCOLL_OUTPUT];
    super->sides[GPUCOLL_INPUT].address = (uint64_t)(super->in_place ? call->receive : call->send);
    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        super->absolute[side] = super->sides[side].address == (uint64_t)MPI_BOTTOM;
    }
    super->reduction = mca_common_gpucoll_reduction(call->op, call->datatype);
    super->element_bytes = call->datatype->super.size;
    super->hand_over = hand_over;
    return error;
}

int mca_coll_gpucoll_allreduce(const void *send, void *receive, int count,
                               ompi_datatype_t *datatype, ompi_op_t *op, ompi_communicator_t *comm,
                               mca_coll_base_module_t *module)
{
    allreduce_t call = {.send = send,
                        .receive = receive,
                        .count = count,
                        .datatype = datatype,
                        .op = op,
                        .comm = comm,
                        .module = (mca_coll_gpucoll_module_t *)module};
    gpucoll_result_t result;

    if (inside_stock || count == 0 || datatype->super.size == 0) {
        hand_over(&call.super, NULL);
        return call.stock_error;
    }
    gpucoll_track_t *track = mca_coll_gpucoll_track(call.module);
    if (track == NULL || describe(&call) != MPI_SUCCESS) {
        return MPI_ERR_NO_MEM;
    }
    gpucoll_run(track, &call.super, &result);
    if (call.stock_error != OMPI_SUCCESS) {
        return call.stock_error;
    }
    if (mca_coll_gpucoll_parameters.report && result.status == GPUCOLL_OK &&
        (result.alone || ompi_comm_rank(comm) == 0)) {
        result.path.operation = "allreduce";
        gpucoll_report_count(&result.path, call.super.sides[GPUCOLL_OUTPUT].bytes);
    }
    return mca_common_gpucoll_conclude(&result, "MPI_Allreduce", comm);
}

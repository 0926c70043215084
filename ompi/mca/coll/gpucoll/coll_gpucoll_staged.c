/* Makes the stock call on the engine's host copies. */
#include "ompi/mca/coll/gpucoll/coll_gpucoll.h"

#include <stdlib.h>
#include <sys/param.h>

#include "ompi/request/request.h"

static void shift(mca_coll_gpucoll_buffer_t *buffer, uint64_t bytes)
{
    if (buffer->address != MPI_IN_PLACE) {
        buffer->address = (void *)((uint64_t)buffer->address + bytes);
    }
}

static mca_coll_gpucoll_buffer_t packed_window(const gpucoll_staged_t *staged, gpucoll_space_t side)
{
    return (mca_coll_gpucoll_buffer_t){.address = (void *)staged->addresses[side],
                                       .count = staged->counts[side][0],
                                       .counts = staged->counts[side],
                                       .displacements = staged->displacements[side],
                                       .type = MPI_BYTE};
}

static mca_coll_gpucoll_arguments_t staged_arguments(const mca_coll_gpucoll_call_t *call,
                                                     const gpucoll_staged_t *staged)
{
    mca_coll_gpucoll_arguments_t a = call->arguments;
    const gpucoll_pattern_t pattern = call->super.pattern;
    /* A broadcast's one buffer is the root's input. */
    const gpucoll_space_t received =
        pattern == GPUCOLL_BROADCAST && call->super.sides[GPUCOLL_INPUT].count > 0 ? GPUCOLL_INPUT
                                                                                   : GPUCOLL_OUTPUT;

    if (staged->kind == GPUCOLL_STAGED_SHIFTED) {
        shift(&a.send, staged->addresses[GPUCOLL_INPUT]);
        shift(&a.receive, staged->addresses[received]);
        return a;
    }
    a.send = packed_window(staged, GPUCOLL_INPUT);
    a.receive = packed_window(staged, received);
    a.collective =
        a.collective == MCA_COLL_GPUCOLL_Alltoallw ? MCA_COLL_GPUCOLL_Alltoallv : a.collective;
    if (gpucoll_pattern_reduces(pattern)) {
        a.receive.type = call->arguments.receive.type;
        a.receive.count = MAX(a.send.count, a.receive.count);
        a.receive.counts = a.send.counts;
    }
    return a;
}

static int prepare_slot(mca_coll_gpucoll_call_t *call,
                        const mca_coll_gpucoll_arguments_t *arguments)
{
    ompi_request_t **slots;

    while ((slots = reallocarray(call->slots, call->slot_count + 1, sizeof(ompi_request_t *))) ==
           NULL) {
        gpucoll_reserve_spend();
    }
    call->slots = slots;
    const int error = mca_coll_gpucoll_call_stock(call->module, arguments, call->form, call->info,
                                                  &slots[call->slot_count]);
    call->slot_count += error == MPI_SUCCESS;
    return error;
}

gpucoll_status_t mca_coll_gpucoll_hand_over(const gpucoll_call_t *super,
                                            const gpucoll_staged_t *staged)
{
    mca_coll_gpucoll_call_t *call = (mca_coll_gpucoll_call_t *)super;
    const mca_coll_gpucoll_arguments_t arguments = staged_arguments(call, staged);

    if (staged->preparing) {
        mca_coll_gpucoll_await_turn(call->module);
    }
    if (super->own_stock) {
        return mca_coll_gpucoll_serial_begin(call, &arguments, staged->preparing);
    }
    if (staged->preparing) {
        call->stock_error = prepare_slot(call, &arguments);
    } else if (call->form == MCA_COLL_GPUCOLL_PERSISTENT) {
        call->stock_request = call->slots[staged->slot];
        call->stock_error = PMPI_Start(&call->stock_request);
    } else {
        call->stock_error = mca_coll_gpucoll_call_stock(call->module, &arguments, call->form, NULL,
                                                        &call->stock_request);
    }
    if (call->stock_error != MPI_SUCCESS) {
        return GPUCOLL_ERR_HOST;
    }
    return call->form == MCA_COLL_GPUCOLL_BLOCKING || staged->preparing
               ? GPUCOLL_OK
               : mca_coll_gpucoll_test_stock(super);
}

gpucoll_status_t mca_coll_gpucoll_test_stock(const gpucoll_call_t *super)
{
    mca_coll_gpucoll_call_t *call = (mca_coll_gpucoll_call_t *)super;

    if (super->own_stock) {
        return mca_coll_gpucoll_serial_test(call);
    }
    if (!REQUEST_COMPLETE(call->stock_request)) {
        return GPUCOLL_BUSY;
    }
    call->stock_error = ompi_request_wait(&call->stock_request, MPI_STATUS_IGNORE);
    return call->stock_error == MPI_SUCCESS ? GPUCOLL_OK : GPUCOLL_ERR_HOST;
}

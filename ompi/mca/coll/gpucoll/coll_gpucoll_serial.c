/*
 * Reproducible reductions of host memory, which no stock algorithm makes in rank order. The running
 * result passes from each rank to the next, and the last sends it to those that are to have it.
 */
#include "ompi/mca/coll/gpucoll/coll_gpucoll.h"

#include <stdlib.h>
#include <sys/param.h>

#include "ompi/mca/coll/base/coll_base_util.h"
#include "ompi/mca/pml/pml.h"
#include "opal/util/show_help.h"

#include "ompi/mca/common/gpucoll/common_gpucoll_dense.h"
#include "opal/mca/common/gpucoll/memory/copy.h"

typedef struct mca_coll_gpucoll_serial {
    mca_coll_gpucoll_arguments_t arguments;
    size_t count;          /* of the whole input */
    gpucoll_block_t input; /* at address 0 */
    /* Of the running result, which is packed if the program's type is sparse. */
    ompi_datatype_t *type;
    ompi_op_t *op;
    bool packed;
    char *buffer;
    char *before; /* the result of the ranks below */
    char *through;
    bool has_added;
    int error; /* the first; no message follows it */
    int request_count;
    ompi_request_t *requests[];
} serial_t;

bool mca_coll_gpucoll_needs_serial(const mca_coll_gpucoll_call_t *call)
{
    const gpucoll_team_params_t *params = &call->module->params;
    const mca_coll_gpucoll_arguments_t *arguments = &call->arguments;
    static atomic_flag warned = ATOMIC_FLAG_INIT;

    if (params->size + params->remote_size == 1) {
        return false;
    }
    const unsigned family = arguments->receive.type->super.flags & OMPI_DATATYPE_FLAG_DATA_TYPE;
    const bool matters = !ompi_op_is_intrinsic(arguments->op) ||
                         family == OMPI_DATATYPE_FLAG_DATA_FLOAT ||
                         family == OMPI_DATATYPE_FLAG_DATA_COMPLEX;
    const bool possible = params->remote_size == 0 && params->agreement != GPUCOLL_AGREEMENT_NONE;

    if (matters && !possible && !atomic_flag_test_and_set(&warned)) {
        MCA_COMMON_GPUCOLL_SHOW_HELP("not-reproducible", true, params->why_no_ctrl);
    }
    return matters && possible;
}

/* How many elements of the total a rank gets. */
static size_t share_of(const mca_coll_gpucoll_call_t *call, int rank)
{
    const mca_coll_gpucoll_arguments_t *arguments = &call->serial->arguments;
    const gpucoll_pattern_t pattern = call->super.pattern;

    if (pattern == GPUCOLL_SCAN || pattern == GPUCOLL_EXSCAN ||
        (pattern == GPUCOLL_REDUCE && rank != arguments->root)) {
        return 0;
    }
    return (size_t)(arguments->collective == MCA_COLL_GPUCOLL_Reduce_scatter
                        ? arguments->receive.counts[rank]
                        : arguments->receive.count);
}

static void send_to(const mca_coll_gpucoll_call_t *call, const void *data, size_t count, int rank)
{
    serial_t *serial = call->serial;

    if (count > 0 && serial->error == MPI_SUCCESS) {
        serial->error = MCA_PML_CALL(isend(data, count, serial->type, rank, call->serial_tag,
                                           MCA_PML_BASE_SEND_STANDARD, call->module->comm,
                                           &serial->requests[serial->request_count++]));
    }
}

static void receive_from(const mca_coll_gpucoll_call_t *call, void *data, size_t count,
                         ompi_datatype_t *type, int rank)
{
    serial_t *serial = call->serial;

    if (count > 0 && serial->error == MPI_SUCCESS) {
        serial->error =
            MCA_PML_CALL(irecv(data, count, type, rank, call->serial_tag, call->module->comm,
                               &serial->requests[serial->request_count++]));
    }
}

static void hand_out(const mca_coll_gpucoll_call_t *call)
{
    const opal_datatype_t *type = &call->serial->type->super;
    const ptrdiff_t stride =
        call->super.pattern == GPUCOLL_REDUCE_SCATTER ? type->ub - type->lb : 0;
    const char *data = call->serial->through;

    for (int rank = 0; rank < call->module->params.size; rank++) {
        send_to(call, data, share_of(call, rank), rank);
        data += (ptrdiff_t)share_of(call, rank) * stride;
    }
}

/* Between a buffer of the program's and a running result. */
static void copy(const serial_t *serial, const void *program, const char *result, bool to_result)
{
    gpucoll_block_t block = serial->input;

    block.address = (uint64_t)program;
    gpucoll_copy_on_host(
        &(gpucoll_copy_t){&block, 0, block.bytes, (uint64_t)result, serial->packed, to_result});
}

static void add_and_pass_on(const mca_coll_gpucoll_call_t *call)
{
    const serial_t *serial = call->serial;
    const mca_coll_gpucoll_arguments_t *arguments = &serial->arguments;
    const gpucoll_pattern_t pattern = call->super.pattern;
    const int rank = call->module->params.rank;
    const int last = call->module->params.size - 1;
    char *output = arguments->receive.address;

    copy(serial, arguments->send.address == MPI_IN_PLACE ? output : arguments->send.address,
         serial->through, true);
    if (rank > 0) {
        ompi_op_reduce(serial->op, serial->before, serial->through, serial->count, serial->type);
    }
    if (pattern == GPUCOLL_SCAN || (pattern == GPUCOLL_EXSCAN && rank > 0)) {
        copy(serial, output, pattern == GPUCOLL_SCAN ? serial->through : serial->before, false);
    }
    receive_from(call, output, share_of(call, rank), arguments->receive.type, last);
    if (rank < last) {
        send_to(call, serial->through, serial->count, rank + 1);
    } else {
        hand_out(call);
    }
}

gpucoll_status_t mca_coll_gpucoll_serial_test(mca_coll_gpucoll_call_t *call)
{
    serial_t *serial = call->serial;

    while (serial->error == MPI_SUCCESS) {
        for (int i = 0; call->form != MCA_COLL_GPUCOLL_BLOCKING && i < serial->request_count; i++) {
            if (!REQUEST_COMPLETE(serial->requests[i])) {
                return GPUCOLL_BUSY;
            }
        }
        serial->error = ompi_request_wait_all((size_t)serial->request_count, serial->requests,
                                              MPI_STATUSES_IGNORE);
        if (serial->error != MPI_SUCCESS || serial->has_added) {
            break;
        }
        serial->request_count = 0;
        serial->has_added = true;
        add_and_pass_on(call);
    }
    call->stock_error = serial->error;
    call->serial = NULL;
    if (serial->packed) {
        OBJ_RELEASE(serial->type);
    }
    free(serial->buffer);
    free(serial);
    return call->stock_error == MPI_SUCCESS ? GPUCOLL_OK : GPUCOLL_ERR_HOST;
}

static void open_serial(mca_coll_gpucoll_call_t *call,
                        const mca_coll_gpucoll_arguments_t *arguments)
{
    const gpucoll_team_params_t *params = &call->module->params;
    const bool scatters = call->super.pattern == GPUCOLL_REDUCE_SCATTER;
    serial_t *serial = gpucoll_vital_calloc(1, sizeof *serial + ((size_t)params->size + 1) *
                                                                    sizeof(ompi_request_t *));

    call->serial = serial;
    serial->arguments = *arguments;
    serial->count = scatters ? 0 : (size_t)arguments->receive.count;
    for (int rank = 0; scatters && rank < params->size; rank++) {
        serial->count += share_of(call, rank);
    }
    serial->type = arguments->receive.type;
    serial->op = arguments->op;
    mca_common_gpucoll_vital_block(NULL, serial->count, serial->type, &serial->input);
    serial->packed = gpucoll_block_is_sparse(&serial->input);
    if (serial->packed) {
        mca_common_gpucoll_dense_reduction_t *dense =
            mca_common_gpucoll_dense_reduction(serial->op, serial->type);

        serial->type = &dense->type;
        serial->op = dense->op;
    }
    const gpucoll_span_t span = serial->packed ? (gpucoll_span_t){0, serial->input.bytes}
                                               : gpucoll_block_span(&serial->input);
    const size_t bytes = roundup(span.bytes, GPUCOLL_REBASE_SLACK) + GPUCOLL_REBASE_SLACK;

    serial->buffer = gpucoll_vital_malloc(2 * bytes);
    serial->before = (char *)gpucoll_rebase((uint64_t)serial->buffer, (int64_t)span.address);
    serial->through =
        (char *)gpucoll_rebase((uint64_t)serial->buffer + bytes, (int64_t)span.address);
    if (params->rank > 0) {
        receive_from(call, serial->before, serial->count, serial->type, params->rank - 1);
    }
}

gpucoll_status_t mca_coll_gpucoll_serial_begin(mca_coll_gpucoll_call_t *call,
                                               const mca_coll_gpucoll_arguments_t *arguments,
                                               bool preparing)
{
    /* The later forms take a tag in their turn, as libnbc would. */
    if (call->serial_tag == 0) {
        call->serial_tag = call->form == MCA_COLL_GPUCOLL_BLOCKING
                               ? MCA_COMMON_GPUCOLL_TAG_BLOCKING
                               : ompi_coll_base_nbc_reserve_tags(call->module->comm, 1);
    }
    if (preparing) {
        return GPUCOLL_OK;
    }
    open_serial(call, arguments);
    return mca_coll_gpucoll_serial_test(call);
}

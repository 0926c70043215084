#include "ompi/mca/pml/gpucoll/pml_gpucoll_op.h"

#include "opal/util/show_help.h"

typedef mca_pml_gpucoll_request_t request_t;

typedef struct names {
    const char *call;
    const char *operation; /* in the report */
} names_t;

static const names_t *names_of(const request_t *request)
{
#define NAMES(call, name)                                                                          \
    {                                                                                              \
        {"MPI_" #call, #name}, {"MPI_I" #name, "i" #name},                                         \
        {                                                                                          \
            "MPI_Start " #name, #name "_init"                                                      \
        }                                                                                          \
    }
    static const names_t receives[MCA_PML_GPUCOLL_FORMS] = NAMES(Recv, recv);
    static const names_t sends[MCA_PML_BASE_SEND_SIZE][MCA_PML_GPUCOLL_FORMS] = {
        [MCA_PML_BASE_SEND_SYNCHRONOUS] = NAMES(Ssend, ssend),
        [MCA_PML_BASE_SEND_COMPLETE] = NAMES(Send, send),
        [MCA_PML_BASE_SEND_BUFFERED] = NAMES(Bsend, bsend),
        [MCA_PML_BASE_SEND_READY] = NAMES(Rsend, rsend),
        [MCA_PML_BASE_SEND_STANDARD] = NAMES(Send, send)};

    return &(request->arguments.sends ? sends[request->arguments.mode] : receives)[request->form];
}

static int show(const request_t *request, gpucoll_status_t status)
{
    return mca_common_gpucoll_show(status, names_of(request)->call,
                                   mca_common_gpucoll_comm_object(request->arguments.comm));
}

int mca_pml_gpucoll_lack_memory(const request_t *request)
{
    return show(request, gpucoll_fail_no_memory());
}

int mca_pml_gpucoll_locate(request_t *request)
{
    const mca_pml_gpucoll_arguments_t *arguments = &request->arguments;
    gpucoll_p2p_op_t *op = &request->op;

    request->is_on_gpu = false;
    if (!mca_common_gpucoll_may_be_on_gpu(arguments->buffer, arguments->count, arguments->type)) {
        return MPI_SUCCESS;
    }
    if (mca_common_gpucoll_block(arguments->buffer, arguments->count, arguments->type,
                                 &op->block) != MPI_SUCCESS) {
        return mca_pml_gpucoll_lack_memory(request);
    }
    const gpucoll_status_t status = gpucoll_p2p_locate(op);

    request->is_on_gpu = op->memory.context != NULL;
    return status == GPUCOLL_OK ? MPI_SUCCESS : show(request, status);
}

int mca_pml_gpucoll_init(request_t *request, ompi_request_t **made)
{
    const int error = request != NULL ? mca_pml_gpucoll_locate(request) : MPI_ERR_NO_MEM;

    if (error == MPI_SUCCESS) {
        *made = &request->super;
    } else if (request != NULL) {
        ompi_request_free(&(ompi_request_t *){&request->super});
    }
    return error;
}

void mca_pml_gpucoll_begin_op(request_t *request, const gpucoll_context_t *marked)
{
    static _Atomic uint64_t ops; /* of which threads may number two alike */
    const mca_pml_gpucoll_arguments_t *arguments = &request->arguments;
    const uint64_t number = atomic_load_explicit(&ops, memory_order_relaxed) + 1;
    gpucoll_p2p_op_t *op = &request->op;

    atomic_store_explicit(&ops, number, memory_order_relaxed);
    if (!request->is_on_gpu) {
        mca_common_gpucoll_vital_block(arguments->buffer, arguments->count, arguments->type,
                                       &op->block);
        op->memory = (gpucoll_memory_attributes_t){0};
    }
    op->sends = arguments->sends;
    op->is_synchronous = arguments->sends && arguments->mode == MCA_PML_BASE_SEND_SYNCHRONOUS;
    op->is_persistent = request->form == MCA_PML_GPUCOLL_PERSISTENT;
    op->comm = arguments->comm;
    op->rank = arguments->rank;
    op->tag = arguments->tag;
    op->finished = mca_pml_gpucoll_conclude_op;
    op->activity = (gpucoll_activity_t){.call = names_of(request)->call,
                                        .object = mca_common_gpucoll_comm_object(arguments->comm),
                                        .sequence = number,
                                        .bytes = op->block.bytes,
                                        .peer = arguments->rank,
                                        .overlaps = request->form != MCA_PML_GPUCOLL_BLOCKING,
                                        .is_message = true};
    request->has_op = true;
    mca_pml_gpucoll_request_add_part(request);
    gpucoll_activity_begin(&op->activity);
    gpucoll_p2p_begin(op, marked);
}

static void warn(gpucoll_status_t reason)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;

    if (atomic_flag_test_and_set(&warned)) {
        return;
    }
    if (reason == GPUCOLL_ERR_NO_MEMORY) {
        MCA_COMMON_GPUCOLL_SHOW_HELP("no-scratch", true,
                                     "a GPU has no room for the scratch of sends and receives");
    } else {
        MCA_COMMON_GPUCOLL_SHOW_HELP("unmapped-messages", true);
    }
}

void mca_pml_gpucoll_conclude_op(gpucoll_p2p_op_t *op)
{
    request_t *request = mca_pml_gpucoll_request_of(op);
    ompi_status_public_t *outcome = &request->super.req_status;
    const gpucoll_status_t status = gpucoll_failure_status(&op->failure);
    gpucoll_path_t path = request->path != NULL ? *request->path : op->path;

    if (status != GPUCOLL_OK) {
        outcome->_cancelled = 0;
        mca_pml_gpucoll_request_fail(request, show(request, status));
    }
    const bool has_failed = outcome->MPI_ERROR != MPI_SUCCESS;
    const bool has_moved = !has_failed && outcome->_cancelled == 0 && path.algorithm != NULL;

    op->activity.bytes = op->sends ? op->block.bytes : outcome->_ucount;
    gpucoll_activity_end(&op->activity, has_moved ? &path : NULL, has_failed);
    if (has_moved && (gpucoll_observers & GPUCOLL_REPORT_BIT) != 0) {
        path.operation = names_of(request)->operation;
        gpucoll_report_count(&path, op->activity.bytes, gpucoll_activity_elapsed_ns());
    }
    if (op->fallback_reason != GPUCOLL_OK) {
        warn(op->fallback_reason);
    }
    mca_pml_gpucoll_request_end_part(request);
}

void mca_pml_gpucoll_take_status(request_t *request, const ompi_status_public_t *status)
{
    static const gpucoll_path_t path = {NULL, "stock", "-", "mpi", "left to Open MPI"};

    request->path = &path;
    request->super.req_status = *status;
    gpucoll_p2p_end(&request->op);
}

/* Stream communicators, and the checks that the bindings make for the standard calls. */
#include "ompi/mca/coll/gpucoll/coll_gpucoll.h"

#include <inttypes.h>

#include "opal/runtime/opal_progress.h"
#include "opal/util/show_help.h"

#include "ompi/mca/hook/base/base.h"
#include "ompi/mpiext/gpucoll/stream.h"
#include "opal/mca/common/gpucoll/coll/stream/stream_comm.h"
#include "opal/mca/common/gpucoll/cuda/release.h"

/* Shows the explanation. */
static int refuse(int error, const char *call, ompi_communicator_t *comm)
{
    mca_common_gpucoll_print_failure(call, mca_common_gpucoll_comm_object(comm),
                                     gpucoll_explanation(), NULL);
    return error;
}

static int conclude(gpucoll_status_t status, const char *call, ompi_communicator_t *comm)
{
    return status == GPUCOLL_OK
               ? MPI_SUCCESS
               : mca_common_gpucoll_show(status, call, mca_common_gpucoll_comm_object(comm));
}

static int check_stream(void *stream)
{
    return conclude(gpucoll_stream_check(stream), "MPIX_Stream_create", MPI_COMM_WORLD);
}

static int open_comm(ompi_communicator_t *comm, gpucoll_comm_state_t *state)
{
    static const char call[] = "MPIX_Stream_comm_create";
    const gpucoll_settings_t *settings = &mca_coll_gpucoll_parameters.settings;
    gpucoll_team_params_t params = {.agreement = GPUCOLL_AGREEMENT_SHARED_MEMORY};

    if (OMPI_COMM_IS_INTER(comm)) {
        gpucoll_explain("it is an intercommunicator");
        return refuse(MPI_ERR_COMM, call, comm);
    }
    mca_common_gpucoll_describe_team(comm, &params, settings->preferences.reproducible);
    if (params.agreement == GPUCOLL_AGREEMENT_NONE) {
        gpucoll_explain("its ranks are not known to run gpucoll with the same parameters");
        return refuse(MPI_ERR_COMM, call, comm);
    }
    const gpucoll_status_t status = gpucoll_stream_comm_create(
        &(gpucoll_stream_comm_spec_t){.team = mca_common_gpucoll_blocking_team(comm),
                                      .stream = state->stream,
                                      .settings = settings,
                                      .kind_names =
                                          mca_coll_gpucoll_names[MCA_COLL_GPUCOLL_ENQUEUED]},
        &state->stream_comm);

    if (state->stream_comm != NULL && gpucoll_stream_comm_wants_mps(state->stream_comm)) {
        MCA_COMMON_GPUCOLL_SHOW_HELP("no-mps", true);
    }
    /* All ranks fail alike, so one speaks. */
    return status == GPUCOLL_OK || ompi_comm_rank(comm) == 0 ? conclude(status, call, comm)
                                                             : mca_common_gpucoll_class_of(status);
}

/* Open MPI's releases differ in what it returns. */
static void progress(void)
{
    opal_progress();
}

static int close_comm(ompi_communicator_t *comm, gpucoll_comm_state_t *state)
{
    if (state->stream_comm == NULL) {
        return MPI_SUCCESS;
    }
    gpucoll_stream_comm_poll_calls(state->stream_comm, progress);
    const uint64_t in_windows = mca_coll_gpucoll_parameters.report && ompi_comm_rank(comm) == 0
                                    ? gpucoll_stream_comm_calls_in_windows(state->stream_comm)
                                    : 0;

    if (in_windows > 0) {
        fprintf(stderr,
                "gpucoll: %" PRIu64
                " fused kernels of a stream communicator used windows in place\n",
                in_windows);
    }
    return conclude(gpucoll_stream_comm_destroy(state->stream_comm), "MPI_Comm_free", comm);
}

static int check_buffer(const mca_coll_gpucoll_buffer_t *buffer)
{
    if (buffer->count < 0) {
        return gpucoll_fail(MPI_ERR_COUNT, "a count is %d", buffer->count);
    }
    if (buffer->type == NULL || buffer->type == MPI_DATATYPE_NULL ||
        !ompi_datatype_is_committed(buffer->type)) {
        return gpucoll_fail(MPI_ERR_TYPE, "a datatype is null, or was not committed");
    }
    return MPI_SUCCESS;
}

static int check_op(ompi_op_t *op, ompi_datatype_t *type)
{
    char *why = NULL;

    if (op == NULL || op == MPI_OP_NULL || !ompi_op_is_valid(op, type, &why, "")) {
        free(why);
        return gpucoll_fail(MPI_ERR_OP, "the op is not defined for that datatype");
    }
    const gpucoll_reduction_t reduction = mca_common_gpucoll_reduction(op, type);

    if (reduction.op == GPUCOLL_OPERATOR_NONE) {
        return gpucoll_fail(MPI_ERR_OP, "the op cannot run on the GPU");
    }
    return reduction.type != GPUCOLL_TYPE_NONE
               ? MPI_SUCCESS
               : gpucoll_fail(MPI_ERR_OP, "no kernel reduces the datatype %s", type->name);
}

static int check(const mca_coll_gpucoll_arguments_t *arguments, ompi_communicator_t *comm,
                 const gpucoll_comm_state_t *state)
{
    const mca_coll_gpucoll_collective_t collective = arguments->collective;
    const bool sends_apart =
        collective == MCA_COLL_GPUCOLL_Allgather || collective == MCA_COLL_GPUCOLL_Alltoall;
    const bool in_place = arguments->send.address == MPI_IN_PLACE;
    const bool receives =
        collective != MCA_COLL_GPUCOLL_Reduce || arguments->root == ompi_comm_rank(comm);
    int error = check_buffer(&arguments->receive);

    if (state == NULL || state->stream_comm == NULL) {
        return gpucoll_fail(MPI_ERR_COMM, state == NULL ? "MPIX_Stream_comm_create did not make it"
                                                        : "a rank made it with MPIX_STREAM_NULL");
    }
    if (arguments->root < 0 || arguments->root >= ompi_comm_size(comm)) {
        return gpucoll_fail(MPI_ERR_ROOT, "there is no rank %d", arguments->root);
    }
    if (receives ? arguments->receive.address == MPI_IN_PLACE : in_place) {
        return gpucoll_fail(MPI_ERR_BUFFER, "MPI_IN_PLACE is not allowed there");
    }
    if (error == MPI_SUCCESS && sends_apart && !in_place) {
        error = check_buffer(&arguments->send);
    }
    return error == MPI_SUCCESS && gpucoll_pattern_reduces(mca_coll_gpucoll_pattern(collective))
               ? check_op(arguments->op, arguments->receive.type)
               : error;
}

static int enqueue(ompi_communicator_t *comm, const mca_coll_gpucoll_arguments_t *arguments)
{
    const char *name = mca_coll_gpucoll_names[MCA_COLL_GPUCOLL_ENQUEUED][arguments->collective];
    const gpucoll_object_t object = mca_common_gpucoll_comm_object(comm);
    const gpucoll_comm_state_t *state = gpucoll_comm_state_of(comm);
    mca_coll_gpucoll_module_t module;
    mca_coll_gpucoll_call_t call;
    gpucoll_path_t path;
    int error = check(arguments, comm, state);

    if (error != MPI_SUCCESS) {
        return refuse(error, name, comm);
    }
    /*
     * The service thread gives nothing back beside a stream communicator, and no other call may
     * come. But that would wait for what another thread enqueues meanwhile.
     */
    if (!ompi_mpi_thread_multiple) {
        gpucoll_releases_poll();
    }
    /* Describing needs no more of a module. */
    module.comm = comm;
    module.params = (gpucoll_team_params_t){.rank = ompi_comm_rank(comm),
                                            .size = ompi_comm_size(comm),
                                            .agreement = GPUCOLL_AGREEMENT_SHARED_MEMORY};
    mca_coll_gpucoll_describe(&call, &module, arguments, MCA_COLL_GPUCOLL_ENQUEUED);
    error = conclude(gpucoll_stream_comm_enqueue(state->stream_comm, &call.super, &object, &path),
                     name, comm);
    if (error == MPI_SUCCESS && mca_coll_gpucoll_parameters.report && module.params.rank == 0) {
        mca_coll_gpucoll_count(arguments->collective, MCA_COLL_GPUCOLL_ENQUEUED, path,
                               gpucoll_stream_comm_bytes_of(&call.super),
                               gpucoll_activity_elapsed_ns());
    }
    return error;
}

static void await_network(void)
{
    gpucoll_stream_comms_quiesce(progress);
}

/* MPI_Finalize's fence comes after this hook, and before components close. */
static ompi_hook_base_component_t hooks = {.hookm_mpi_finalize_top = await_network};

void mca_coll_gpucoll_open_streams(void)
{
    static const gpucoll_stream_calls_t calls = {check_stream, open_comm, close_comm, enqueue};

    gpucoll_stream_calls = &calls;
    ompi_hook_base_register_callbacks(&hooks);
}

void mca_coll_gpucoll_close_streams(void)
{
    ompi_hook_base_deregister_callbacks(&hooks);
    gpucoll_stream_calls_withdraw();
    const gpucoll_status_t status = gpucoll_stream_comms_close();

    if (status != GPUCOLL_OK) {
        mca_common_gpucoll_show(status, "MPI_Finalize",
                                (gpucoll_object_t){.name = "a stream communicator"});
    }
}

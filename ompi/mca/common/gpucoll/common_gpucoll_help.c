/*
 * Turns the engine's statuses into MPI error classes and messages.
 *
 * Their text is here and not in the help file. OPAL's parser of that crashes if two threads use it,
 * and Open MPI's own threads do once a peer is gone. So only a message that mpirun is to merge goes
 * that way, under stderr's lock, which both components share.
 */
#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include <stdlib.h>

#include "opal/util/show_help.h"

#include "opal/mca/common/gpucoll/observe/text.h"

#define FRAME "--------------------------------------------------------------------------\n"

static const char check_limits[] =
    "Check the job's limits on open files, threads and memory (ulimit -a).";
static const char match_calls[] = "All ranks must make the same call with matching arguments.";

static const struct {
    int error_class;
    const char *topic; /* under which mpirun merges it; NULL: it is never merged */
    const char *remedy;
} errors[] = {
    [GPUCOLL_ERR_UNREACHABLE] =
        {MPI_ERR_OTHER, "unreachable",
         "Ranks of a node must run as one user and share the network and IPC\n"
         "namespaces, and the gpuproxy parameter must leave ipc in."},
    [GPUCOLL_ERR_NO_MEMORY] = {MPI_ERR_NO_MEM, "no-memory",
                               "Leave 64 MiB of GPU memory free for each rank."},
    [GPUCOLL_ERR_NO_IMAGE] =
        {MPI_ERR_UNSUPPORTED_OPERATION, "no-kernel-image",
         "Configure gpucoll with that architecture in --with-cuda-arch, and with\n"
         "a CUDA toolkit no newer than the driver."},
    [GPUCOLL_ERR_CONTEXT_BUSY] =
        {MPI_ERR_OTHER, "cuda", "Make one call on GPU memory while nothing else runs on the GPU."},
    [GPUCOLL_ERR_MAY_BE_BUSY] =
        {MPI_ERR_OTHER, "cuda",
         "Unless the program keeps a kernel running across its MPI calls, set\n"
         "coll_gpucoll_wait_to_load to 1. Otherwise make one collective on GPU\n"
         "memory before the first graph."},
    [GPUCOLL_ERR_CUDA] = {MPI_ERR_OTHER, "cuda",
                          "An earlier fault in one of the program's kernels also shows this way;\n"
                          "compute-sanitizer finds those."},
    [GPUCOLL_ERR_SYSTEM] = {MPI_ERR_OTHER, "system", check_limits},
    [GPUCOLL_ERR_BUFFER] = {MPI_ERR_BUFFER, "buffer",
                            "Check the count, the datatype and the size of the allocation."},
    [GPUCOLL_ERR_MISMATCH] = {MPI_ERR_NOT_SAME, "mismatch", match_calls},
    [GPUCOLL_ERR_TRUNCATED] = {MPI_ERR_TRUNCATE, "mismatch", match_calls},
    [GPUCOLL_ERR_STRICT] =
        {MPI_ERR_UNSUPPORTED_OPERATION, "strict",
         "coll_gpucoll_strict makes this an error. Set it to 0 to let such calls\n"
         "take a slower path."},
    [GPUCOLL_ERR_FILE] = {MPI_ERR_OTHER, "system", check_limits},
    [GPUCOLL_ERR_NETWORK] = {MPI_ERR_OTHER, "network",
                             "Check that the nodes reach each other through that device, and the\n"
                             "limit on locked memory (ulimit -l). The parameters gpuproxy and\n"
                             "gpuproxy_nics choose another transport and other devices."},
    [GPUCOLL_ERR_RANGE] = {MPI_ERR_RMA_RANGE, NULL,
                           "Check the displacement, the count and the datatype against the memory\n"
                           "that the target put in the window, and its displacement unit."},
    [GPUCOLL_ERR_ARGUMENT] = {MPI_ERR_ARG, "argument", NULL},
    [GPUCOLL_ERR_NO_CONTEXT] =
        {MPI_ERR_INFO_VALUE, NULL,
         "Call cudaSetDevice, or make a context current, before the window is made."},
    [GPUCOLL_ERR_TIMEOUT] =
        {MPI_ERR_OTHER, NULL,
         "The watchdog's reports say what each rank waited for. If a rank was only\n"
         "slow, raise coll_gpucoll_timeout."},
    [GPUCOLL_ERR_PEER_LOST] =
        {MCA_COMMON_GPUCOLL_ERR_PROC_FAILED, NULL,
         "Look for the cause in that rank's output, and in the logs of its node."},
    [GPUCOLL_ERR_REVOKED] = {MCA_COMMON_GPUCOLL_ERR_REVOKED, NULL, NULL},
    [GPUCOLL_ERR_PROGRAM_FAULT] =
        {MPI_ERR_OTHER, "program-fault",
         "CUDA keeps such an error until the process ends. compute-sanitizer finds\n"
         "the kernel at fault. Under MPS it may be another process's on this GPU."},
    [GPUCOLL_ERR_MESSAGE] =
        {MPI_ERR_INTERN, NULL,
         "Open MPI could not carry it. Look for a rank or a node that has failed."},
    [GPUCOLL_ERR_HOST] = {MPI_ERR_INTERN, NULL, "The error came from Open MPI's own components."},
};

/* Reading the help file takes a descriptor and memory, whose lack may be the very cause. */
static bool can_merge(const char *topic)
{
    char *text = opal_show_help_string(MCA_COMMON_GPUCOLL_HELP, topic, false, "");
    const bool found = text != NULL;

    free(text);
    return found;
}

static void print(const char *topic, const char *operation, gpucoll_object_t object,
                  const char *consequence, const char *cause, const char *remedy)
{
    char name[GPUCOLL_PRINTABLE_NAME_BYTES];
    char text[sizeof name + 4 * GPUCOLL_MESSAGE_BYTES];

    gpucoll_printable_name(&object, name);
    snprintf(text, sizeof text, "gpucoll: %s on %s %s:\n%s.%s%s", operation, name, consequence,
             cause, remedy != NULL ? "\n\n" : "", remedy != NULL ? remedy : "");
    flockfile(stderr);
    if (topic != NULL && can_merge(topic)) {
        opal_show_help(MCA_COMMON_GPUCOLL_HELP, topic, true, text);
    } else {
        mca_common_gpucoll_print(text);
    }
    funlockfile(stderr);
}

void mca_common_gpucoll_print(const char *text)
{
    fprintf(stderr, FRAME "%s\n" FRAME, text);
}

/* Open MPI 4.1 loses some merged messages, so a rank that speaks for all prints for itself. */
static void show(gpucoll_status_t status, const char *consequence, bool for_all,
                 const gpucoll_result_t *result, const char *operation, ompi_communicator_t *comm)
{
    print(for_all ? NULL : errors[status].topic, operation, mca_common_gpucoll_comm_object(comm),
          consequence, result->explanation, errors[status].remedy);
}

int mca_common_gpucoll_class_of(gpucoll_status_t status)
{
    return errors[status].error_class;
}

void mca_common_gpucoll_print_failure(const char *operation, gpucoll_object_t object,
                                      const char *cause, const char *remedy)
{
    print(NULL, operation, object, "failed", cause, remedy);
}

int mca_common_gpucoll_show(gpucoll_status_t status, const char *operation, gpucoll_object_t object)
{
    print(NULL, operation, object, "failed", gpucoll_explanation(), errors[status].remedy);
    return errors[status].error_class;
}

static void warn(const gpucoll_result_t *result)
{
    static atomic_uint shown;
    const unsigned bit = 1U << result->warning;

    if ((atomic_fetch_or(&shown, bit) & bit) != 0) {
        return;
    }
    if (result->warning == GPUCOLL_GPU_UNLISTED) {
        MCA_COMMON_GPUCOLL_SHOW_HELP("bad-file", true, "coll_gpucoll_topology_file",
                                     result->explanation);
    } else {
        MCA_COMMON_GPUCOLL_SHOW_HELP(result->warning == GPUCOLL_MULTICAST_FAILED ? "no-multicast"
                                                                                 : "no-scratch",
                                     true, result->explanation);
    }
}

int mca_common_gpucoll_conclude(const gpucoll_result_t *result, const char *operation,
                                ompi_communicator_t *comm)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;

    if (result->status != GPUCOLL_OK) {
        /* The first to know speaks, since it may be the first to abort. */
        if (result->status != GPUCOLL_ERR_REVOKED &&
            (result->told_round == NULL ||
             atomic_exchange(result->told_round, result->round) != result->round)) {
            show(result->status, "failed", result->told_round != NULL, result, operation, comm);
        }
        return errors[result->status].error_class;
    }
    /* A busy context passes, so the report is enough. */
    if (result->fallback_reason != GPUCOLL_OK &&
        result->fallback_reason != GPUCOLL_ERR_CONTEXT_BUSY &&
        ompi_comm_rank(comm) == result->fallback_rank && !atomic_flag_test_and_set(&warned)) {
        show(result->fallback_reason, "was staged through the host, which is slow", true, result,
             operation, comm);
    }
    if (result->fallback_reason == GPUCOLL_OK && result->warning != GPUCOLL_NO_WARNING) {
        warn(result);
    }
    return MPI_SUCCESS;
}

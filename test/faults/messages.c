/* Each message that gpucoll sends through Open MPI fails in turn, as one to a dead rank may. */
#include "ompi_config.h"

#include "ompi/mca/pml/pml.h"

#include "test/faults/faults.h"

enum { BLOCK = 1 << 16, SHORT_BLOCK = 16, SALT = 3 };

static mca_pml_base_module_isend_fn_t true_isend;
static int sends_until_failure;

static int isend_or_fail(const void *data, size_t count, struct ompi_datatype_t *type, int to,
                         int tag, mca_pml_base_send_mode_t mode, struct ompi_communicator_t *comm,
                         struct ompi_request_t **request)
{
    const bool is_ours = locate_code(__builtin_return_address(0), &(uintptr_t){0}) != NULL;

    return is_ours && sends_until_failure > 0 && --sends_until_failure == 0
               ? OMPI_ERR_UNREACH
               : true_isend(data, count, type, to, tag, mode, comm, request);
}

static int sum(const buffer_t *input, const buffer_t *output, MPI_Comm comm)
{
    const int error =
        MPI_Allreduce(input->data, output->data, size * BLOCK, MPI_INT, MPI_SUM, comm);

    if (error == MPI_SUCCESS) {
        ints_expect_sum(output, size, SALT);
    }
    return error;
}

static int exchange(const buffer_t *input, const buffer_t *output, MPI_Comm comm)
{
    return MPI_Alltoall(input->data, BLOCK, MPI_INT, output->data, BLOCK, MPI_INT, comm);
}

/* Those that have their blocks are gone, and pass no word on. */
static int scatter(const buffer_t *input, const buffer_t *output, MPI_Comm comm)
{
    int counts[size];
    int places[size];

    for (int i = 0; i < size; i++) {
        counts[i] = SHORT_BLOCK;
        places[i] = i * SHORT_BLOCK;
    }
    return MPI_Scatterv(input->data, counts, places, MPI_INT, output->data, SHORT_BLOCK, MPI_INT, 0,
                        comm);
}

typedef int collective_t(const buffer_t *input, const buffer_t *output, MPI_Comm comm);

/* Returns whether rank 0 sends so many. A rank that needs nothing more of it may succeed once. */
static bool fail_send(collective_t *collective, int number)
{
    buffer_t input = ints_create(DEVICE, size * BLOCK);
    buffer_t output = ints_create(DEVICE, size * BLOCK);
    MPI_Comm comm;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    check_sum(comm, HOST, 1);
    ints_fill(&input, rank, SALT);
    sends_until_failure = rank == 0 ? number : 0;
    const int error = collective(&input, &output, comm);
    int has_struck = sends_until_failure == 0;

    sends_until_failure = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Bcast(&has_struck, 1, MPI_INT, 0, MPI_COMM_WORLD);
    CHECK(has_struck ? rank != 0 || error != MPI_SUCCESS : error == MPI_SUCCESS);
    CHECK((sum(&input, &output, comm) != MPI_SUCCESS) == has_struck);
    MPI_Comm_free(&comm);
    buffer_destroy(&input);
    buffer_destroy(&output);
    return has_struck;
}

static void fail_each_send(collective_t *collective)
{
    int number = 1;

    while (fail_send(collective, number)) {
        number++;
    }
    CHECK(number > 1);
}

TEST(a_failed_message_breaks_the_communicator_for_all, WITH_GPU)
{
    true_isend = mca_pml.pml_isend;
    mca_pml.pml_isend = isend_or_fail;
    fail_each_send(sum);
    fail_each_send(exchange);
    fail_each_send(scatter);
    mca_pml.pml_isend = true_isend;
    check_sum(MPI_COMM_WORLD, DEVICE, BLOCK);
}

/* Scenarios: one message from rank 0 to rank 1, and after a fault the same again. */
#include "test/faults/faults.h"

#include "test/messages/messages.h"

typedef struct variant {
    kind_t kinds[2];
    int bytes;
    bool has_gaps;
} variant_t;

/* A send that fails before it has left has no receive to fail, and a receive likewise. */
static void attempt(const variant_t *variant, MPI_Datatype type, uint64_t seed)
{
    const buffer_t buffer = filled(variant->kinds[rank], (size_t)variant->bytes, seed + rank);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm comm = plain;
    int error = rank == 1 ? MPI_Irecv(buffer.data, 1, type, 0, 0, comm, &request) : MPI_SUCCESS;

    if (!any_failed(error)) {
        error = rank == 0 ? MPI_Isend(buffer.data, 1, type, 1, 0, comm, &request) : MPI_SUCCESS;
        if (any_failed(error) && rank == 1) {
            MPI_Cancel(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else if (error == MPI_SUCCESS) {
            error = MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (error == MPI_SUCCESS) {
                expect_filled(&buffer, seed);
            }
        }
        any_failed(error);
    }
    buffer_destroy(&buffer);
}

static void scenario(const void *state)
{
    const variant_t *variant = state;
    const int first = variant->has_gaps ? 3 : 0;
    MPI_Datatype type;

    /* The bytes of a buffer, from the fourth on and then the first three. */
    MPI_Type_indexed(2, (int[]){variant->bytes - first, first}, (int[]){first, 0}, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    start_messages();
    /* The network's own start is swept with the collectives. */
    if (getenv("TEST_WARM") != NULL) {
        pass_message(POOL, POOL, LONG_BYTES, plain);
    }
    begin_faults();
    attempt(variant, type, 10);
    if (end_faults_if_struck()) {
        attempt(variant, type, 20);
    }
    MPI_Type_free(&type);
}

TEST(mapped_message, WITH_GPU)
{
    sweep("mapped_message", scenario, &(variant_t){{DEVICE, DEVICE}, LONG_BYTES, false}, 2);
}

TEST(bounced_message, WITH_GPU)
{
    sweep("bounced_message", scenario, &(variant_t){{POOL, POOL}, LONG_BYTES, true}, 2);
}

TEST(short_message, WITH_GPU)
{
    sweep("short_message", scenario, &(variant_t){{POOL, DEVICE}, 100, false}, 2);
}

TEST(uploaded_message, WITH_GPU)
{
    sweep("uploaded_message", scenario, &(variant_t){{HOST, DEVICE}, 100, false}, 2);
}

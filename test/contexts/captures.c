/* Asking whether a context is idle ruins its captures, and nothing shows one on such a stream. */
#include "test/support/support.h"

enum { INTS = 60000 };

static CUstream begin_capture(const buffer_t *target)
{
    CUstream stream;

    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CUDA(cuMemsetD8Async((CUdeviceptr)target->data, 0, target->bytes, stream));
    return stream;
}

TEST(the_first_call_spares_a_capture, WITH_GPU)
{
    const buffer_t buffer = ints_create(DEVICE, INTS);
    CUstream stream = begin_capture(&buffer);
    CUgraph graph;

    check_sum_in(MPI_COMM_WORLD, &buffer, &buffer, 1);
    CUDA(cuStreamEndCapture(stream, &graph));
}

TEST(a_peers_free_spares_a_capture, WITH_GPU)
{
    const buffer_t buffers[] = {ints_create(DEVICE, INTS), ints_create(DEVICE, INTS)};
    CUgraph graph;

    check_sum_in(MPI_COMM_WORLD, &buffers[0], &buffers[0], 1);
    CUstream stream = begin_capture(&buffers[1]);

    MPI_Barrier(MPI_COMM_WORLD);
    buffer_destroy(&buffers[0]);
    sleep_ms(300);
    check_sum_in(MPI_COMM_WORLD, &buffers[1], &buffers[1], 2);
    CUDA(cuStreamEndCapture(stream, &graph));
}

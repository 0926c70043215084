/* Runs of many small puts and gets. */
#include <stdatomic.h>

#include "opal/mca/common/gpucoll/observe/include/gpucoll-profiler.h"
#include "test/windows/windows.h"

enum { PIECES = 1000, ROOM = 40, BYTES = PIECES * ROOM, STEP = 7919 };

static void count_launches(const gpucoll_event_t *event, void *launches)
{
    *(atomic_int *)launches += event->kind == GPUCOLL_EVENT_KERNEL_LAUNCH;
}

/* Pieces of every length and alignment go to scattered places, and back. Returns the launches. */
static int put_and_get(const char *keys)
{
    static char expected[BYTES];
    uint64_t seed = 1;
    window_t window = window_create(CREATED, DEVICE, BYTES, keys);
    const buffer_t source = buffer_create(POOL, BYTES, 0);
    const buffer_t late = buffer_create(POOL, BYTES, 0);
    const buffer_t fetched = buffer_create(DEVICE, BYTES, 3);
    char *data = random_bytes(&seed, BYTES);
    const int next = (rank + 1) % size;
    atomic_int launches = 0;

    memset(expected, 0, BYTES);
    window_write(&window, expected);
    buffer_write(&fetched, expected);
    buffer_write(&late, expected);
    buffer_write(&source, data);
    MPI_Win_fence(0, window.handle);
    CHECK(gpucoll_profiler_attach(count_launches, &launches));
    for (int i = 0; i < PIECES; i++) {
        /* In the middle of a batch, the rest of the data is still on its way. */
        if (i == PIECES / 2) {
            delay_stream(CU_STREAM_LEGACY, 50);
            CUDA(cuMemcpyAsync((CUdeviceptr)late.data, (CUdeviceptr)source.data, BYTES,
                               CU_STREAM_LEGACY));
        }
        const int at = i * STEP % PIECES * ROOM + i % 5;
        const int bytes = 1 + i % 35;

        MPI_Put((i < PIECES / 2 ? source : late).data + at, bytes, MPI_BYTE, next,
                window.starts[next] + at, bytes, MPI_BYTE, window.handle);
        memcpy(expected + at, data + at, (size_t)bytes);
    }
    MPI_Win_fence(0, window.handle);
    for (int at = 0; at < BYTES; at += ROOM) {
        MPI_Get(fetched.data + at, ROOM, MPI_BYTE, next, window.starts[next] + at, ROOM, MPI_BYTE,
                window.handle);
    }
    MPI_Win_fence(0, window.handle);
    CHECK(gpucoll_profiler_detach(count_launches, &launches));
    window_expect(&window, expected);
    buffer_expect(&fetched, expected);
    window_destroy(&window);
    buffer_destroy(&source);
    buffer_destroy(&late);
    buffer_destroy(&fetched);
    free(data);
    return launches;
}

TEST(small_puts_within_a_gpu_share_kernels, WITH_GPU)
{
    const int launches = put_and_get(NULL);

    CHECK(launches >= 2 && launches <= 2 * PIECES / 100);
    CHECK(put_and_get("gpucoll_zero_sm=true") == 0);
}

TEST(small_puts_between_gpus_launch_no_kernel, WITH_GPU)
{
    CHECK(put_and_get(NULL) == 0);
}

/* What calls on windows leave alone: the program's GPU work, and its descriptors. */
#include <dirent.h>

#include "ompi/mpiext/gpucoll/mpi-ext-gpucoll-channels.h"
#include "test/windows/windows.h"

/* Work in a stream that goes on until the test ends it. */
typedef struct blocker {
    volatile uint32_t *flag;
    CUstream stream;
} blocker_t;

static blocker_t blocker_create(CUstream stream)
{
    blocker_t blocker = {.stream = stream};

    CUDA(cuMemHostAlloc((void **)&blocker.flag, sizeof *blocker.flag, CU_MEMHOSTALLOC_DEVICEMAP));
    *blocker.flag = 0;
    return blocker;
}

static void blocker_start(const blocker_t *blocker)
{
    CUDA(cuStreamWaitValue32(blocker->stream, (CUdeviceptr)blocker->flag, 1,
                             CU_STREAM_WAIT_VALUE_EQ));
}

static void blocker_end(const blocker_t *blocker)
{
    *blocker->flag = 1;
    CUDA(cuStreamSynchronize(blocker->stream));
    CUDA(cuMemFreeHost((void *)blocker->flag));
}

/* Each verb, from two ints of host memory. It leaves `value` + 2 at the target. */
static void use_in_an_epoch(const window_t *window, int target, int *local, int value)
{
    const MPI_Aint start = window->starts[target];

    local[0] = value;
    MPI_Put(local, 1, MPI_INT, target, start, 1, MPI_INT, window->handle);
    MPI_Win_flush(target, window->handle);
    local[0] = 1;
    MPI_Accumulate(local, 1, MPI_INT, target, start, 1, MPI_INT, MPI_SUM, window->handle);
    MPI_Fetch_and_op(local, local + 1, MPI_INT, target, start, MPI_SUM, window->handle);
    MPI_Win_flush(target, window->handle);
    MPI_Get(local, 1, MPI_INT, target, start, 1, MPI_INT, window->handle);
    MPI_Win_flush(target, window->handle);
    CHECK(local[0] == value + 2 && local[1] == value + 1);
}

static void use_and_destroy(window_t *window, int *local)
{
    MPI_Win_fence(0, window->handle);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window->handle);
    for (int distance = 0; distance < 2; distance++) {
        MPI_Win_lock_all(0, window->handle);
        use_in_an_epoch(window, (rank + distance) % size, local, distance);
        MPIX_Win_notify(rank, 0, window->handle);
        MPI_Win_sync(window->handle);
        MPI_Win_unlock_all(window->handle);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    window_destroy(window);
}

static void use_host_windows(int *local)
{
    for (flavor_t flavor = 0; flavor < FLAVORS; flavor++) {
        window_t window = window_create(flavor, HOST, sizeof(int),
                                        flavor == ATTACHED ? NULL : "gpucoll_signal=true");

        use_and_destroy(&window, local);
    }
}

TEST(host_windows_wait_for_no_stream, WITH_GPU)
{
    const blocker_t blocker = blocker_create(CU_STREAM_LEGACY);
    const buffer_t pinned = ints_create(PINNED, 2);
    const buffer_t on_gpu = ints_create(DEVICE, 1);
    window_t once_on_gpu = window_create(ATTACHED, HOST, sizeof(int), NULL);

    MPI_Win_attach(once_on_gpu.handle, on_gpu.data, sizeof(int));
    MPI_Win_detach(once_on_gpu.handle, on_gpu.data);
    blocker_start(&blocker);
    use_host_windows((int *)pinned.data);
    MPI_Win_fence(0, once_on_gpu.handle);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, once_on_gpu.handle);
    blocker_end(&blocker);
    window_destroy(&once_on_gpu);
    buffer_destroy(&pinned);
    buffer_destroy(&on_gpu);
}

TEST(host_origins_wait_for_no_stream, WITH_GPU)
{
    const blocker_t blocker = blocker_create(CU_STREAM_LEGACY);
    const buffer_t pinned = ints_create(PINNED, 2);
    window_t window = window_create(CREATED, DEVICE, sizeof(int), NULL);

    if (rank == 0) {
        blocker_start(&blocker);
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window.handle);
        use_in_an_epoch(&window, 1, (int *)pinned.data, 5);
        use_in_an_epoch(&window, 1, (int[2]){0}, 9);
        MPI_Win_unlock(1, window.handle);
    }
    blocker_end(&blocker);
    window_destroy(&window);
    buffer_destroy(&pinned);
}

/* Enough of them that the last are batched. */
TEST(puts_wait_for_no_work_that_came_after_them, WITH_GPU)
{
    enum { PUTS = 12 };
    const blocker_t blocker = blocker_create(CU_STREAM_LEGACY);
    const buffer_t source = ints_create(DEVICE, PUTS);
    window_t window = window_create(CREATED, DEVICE, sizeof(int[PUTS]), NULL);
    const int next = (rank + 1) % size;
    const int values[PUTS] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};

    buffer_write(&source, values);
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window.handle);
    for (MPI_Aint at = 0; at < (MPI_Aint)sizeof values; at += sizeof(int)) {
        MPI_Put(source.data + at, 1, MPI_INT, next, at, 1, MPI_INT, window.handle);
    }
    blocker_start(&blocker);
    MPI_Win_unlock(next, window.handle);
    blocker_end(&blocker);
    MPI_Barrier(MPI_COMM_WORLD);
    window_expect(&window, values);
    window_destroy(&window);
    buffer_destroy(&source);
}

TEST(host_windows_take_no_gpu_resource, WITH_GPU)
{
    static const char *const calls[] = {"cuMemAlloc", "cuMemHostAlloc", "cuMemHostRegister",
                                        "cuStreamCreateWithPriority", "cuModuleLoadData"};

    for (int i = 0; i < COUNT(calls); i++) {
        make_driver_fail(calls[i], CUDA_ERROR_OUT_OF_MEMORY);
    }
    use_host_windows((int[2]){0});
    for (int i = 0; i < COUNT(calls); i++) {
        make_driver_fail(calls[i], CUDA_SUCCESS);
    }
}

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    CHECK(folder != NULL);
    while (readdir(folder) != NULL) {
        count++;
    }
    closedir(folder);
    return count;
}

/* Our threads hold a few while they answer a peer. */
TEST(host_windows_hold_no_descriptors, WITH_GPU)
{
    enum { WINDOWS = 24, IN_PASSING = 5 };
    window_t windows[WINDOWS];
    int before = 0;

    for (int i = 0; i < WINDOWS; i++) {
        windows[i] = i % 2 == 0 ? window_create(ATTACHED, HOST, sizeof(int), NULL)
                                : window_create(ALLOCATED, HOST, 4 << 20, "gpucoll_signal=true");
        before = i == 0 ? count_descriptors() : before;
    }
    CHECK(count_descriptors() <= before + IN_PASSING);
    for (int i = 0; i < WINDOWS; i++) {
        use_and_destroy(&windows[i], (int[2]){0});
    }
}

/* Rank 0 has no kernels, since its context is never idle. The others' kernels run beside its CPU.
 */
static void count_beside_a_blocker(flavor_t flavor, const buffer_t *memory)
{
    enum { ROUNDS = 20 };
    MPI_Info info = info_of("gpucoll_memory=device");
    MPI_Aint start = flavor == ATTACHED ? (MPI_Aint)memory->data : 0;
    const int one = 1;
    int found = 0;
    MPI_Win win;

    if (flavor == ALLOCATED) {
        MPI_Win_allocate(sizeof(int), 1, info, MPI_COMM_WORLD, &(void *){NULL}, &win);
    } else if (flavor == CREATED) {
        MPI_Win_create(memory->data, sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        MPI_Win_attach(win, memory->data, sizeof(int));
        MPI_Bcast(&start, 1, MPI_AINT, 0, MPI_COMM_WORLD);
    }
    MPI_Win_fence(0, win);
    MPI_Put(&found, rank == 1, MPI_INT, 0, start, rank == 1, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    MPI_Win_lock_all(0, win);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(&one, 1, MPI_INT, 0, start, 1, MPI_INT, MPI_SUM, win);
    }
    MPI_Win_flush(0, win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Compare_and_swap(&rank, &(int){-1}, &found, MPI_INT, 0, start, win);
    MPI_Win_unlock_all(win);
    CHECK(found == ROUNDS * size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (flavor == ATTACHED) {
        MPI_Win_detach(win, memory->data);
    } else {
        MPIX_Win_open_channels(win);
        MPIX_Win_get_port_channel(0, 0, win, &(MPIX_Port_channel){0});
    }
    MPI_Win_free(&win);
    MPI_Info_free(&info);
}

TEST(windows_wait_for_no_unrelated_gpu_work, WITHOUT_MPI)
{
    CUstream stream;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    open_gpu();
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    const blocker_t blocker = blocker_create(stream);
    const buffer_t mapped = ints_create(DEVICE, 1);
    const buffer_t unmapped = ints_create(POOL, 1);

    if (rank == 0) {
        blocker_start(&blocker);
    }
    for (flavor_t flavor = 0; flavor < FLAVORS; flavor++) {
        count_beside_a_blocker(flavor, &mapped);
    }
    count_beside_a_blocker(CREATED, &unmapped);
    MPI_Finalize();
    blocker_end(&blocker);
    buffer_destroy(&mapped);
    buffer_destroy(&unmapped);
    CUDA(cuStreamDestroy(stream));
}

TEST(kernels_are_loaded_once_the_gpu_is_idle, WITH_GPU)
{
    CUstream stream;

    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    const blocker_t blocker = blocker_create(stream);

    blocker_start(&blocker);
    window_t window = window_create(CREATED, DEVICE, sizeof(int), NULL);

    window_write(&window, &(int){0});
    MPI_Win_fence(0, window.handle);
    MPI_Accumulate(&size, 1, MPI_INT, rank, 0, 1, MPI_INT, MPI_SUM, window.handle);
    blocker_end(&blocker);
    MPI_Win_fence(0, window.handle);
    MPI_Fetch_and_op(&size, &(int){0}, MPI_INT, rank, 0, MPI_SUM, window.handle);
    MPI_Win_fence(0, window.handle);
    window_expect(&window, &(int){2 * size});
    window_destroy(&window);
    CUDA(cuStreamDestroy(stream));
}

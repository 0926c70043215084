/* Bad input gets its error class, and writes nothing. */
#include "test/windows/windows.h"

static const int contents[] = {1, 2, 3, 4};
static const int other[] = {9, 9, 9, 9, 9};

static window_t forgiving_window(flavor_t flavor, kind_t kind)
{
    const window_t window = window_create(flavor, kind, sizeof contents, NULL);

    MPI_Win_set_errhandler(window.handle, MPI_ERRORS_RETURN);
    MPI_Win_set_name(window.handle, "the grid");
    window_write(&window, contents);
    return window;
}

static void expect_untouched(window_t *window)
{
    MPI_Barrier(MPI_COMM_WORLD);
    window_expect(window, contents);
    window_destroy(window);
}

/* A dynamic window's target may be the first to know, and then the flush fails. */
static int flushed(int error, int target, MPI_Win win)
{
    return error != MPI_SUCCESS ? error : MPI_Win_flush(target, win);
}

TEST(a_range_outside_the_window_is_refused, WITH_GPU)
{
    MPI_Datatype backwards;
    int result[5] = {0};

    MPI_Type_vector(2, 1, -1, MPI_INT, &backwards);
    MPI_Type_commit(&backwards);
    for (flavor_t flavor = 0; flavor < FLAVORS; flavor++) {
        window_t window = forgiving_window(flavor, DEVICE);
        MPI_Win win = window.handle;
        MPI_Count signals;

        MPI_Win_lock_all(0, win);
        for (int target = 0; target < size; target++) {
            const MPI_Aint start = window.starts[target];
#define REFUSED(call) EXPECT(MPI_ERR_RMA_RANGE, flushed(call, target, win))
            REFUSED(MPI_Put(other, 5, MPI_INT, target, start, 5, MPI_INT, win));
            REFUSED(MPI_Put(other, 2, MPI_INT, target, start, 1, backwards, win));
            REFUSED(MPI_Get(result, 1, MPI_INT, target, start + 13, 1, MPI_INT, win));
            REFUSED(MPI_Accumulate(other, 4, MPI_INT, target, start + 4, 4, MPI_INT, MPI_SUM, win));
            REFUSED(MPI_Fetch_and_op(other, result, MPI_INT, target, INT64_MAX, MPI_SUM, win));
            REFUSED(MPIX_Put_notify(other, 1, MPI_INT, target, start + 16, 1, MPI_INT, 0, win));
        }
        EXPECT(MPI_SUCCESS, MPI_Win_unlock_all(win));
        MPI_Barrier(MPI_COMM_WORLD);
        MPIX_Win_get_notify_value(win, 0, &signals);
        CHECK(result[0] == 0 && signals == 0);
        expect_untouched(&window);
    }
    MPI_Type_free(&backwards);
}

TEST(a_call_outside_its_epoch_is_refused, WITH_GPU)
{
    window_t window = forgiving_window(CREATED, DEVICE);
    const int next = (rank + 1) % size;
    MPI_Group self = group_of(&rank, 1);
    MPI_Win win = window.handle;
    int result;

#define OUT_OF_TURN(call) EXPECT(MPI_ERR_RMA_SYNC, call)
#define PUT MPI_Put(other, 1, MPI_INT, next, 0, 1, MPI_INT, win)
    OUT_OF_TURN(PUT);
    OUT_OF_TURN(MPIX_Win_notify(next, 0, win));
    OUT_OF_TURN(MPI_Win_flush(next, win));
    OUT_OF_TURN(MPI_Win_flush_local_all(win));
    OUT_OF_TURN(MPI_Win_unlock(next, win));
    OUT_OF_TURN(MPI_Win_unlock_all(win));
    OUT_OF_TURN(MPI_Win_complete(win));
    OUT_OF_TURN(MPI_Win_wait(win));

    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    OUT_OF_TURN(PUT);
    OUT_OF_TURN(MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win));
    OUT_OF_TURN(MPI_Win_lock_all(0, win));
    OUT_OF_TURN(MPI_Win_fence(0, win));
    OUT_OF_TURN(MPI_Win_start(self, 0, win));
    MPI_Win_unlock(rank, win);

    MPI_Win_post(self, 0, win);
    MPI_Win_start(self, 0, win);
    OUT_OF_TURN(PUT);
    OUT_OF_TURN(MPI_Win_post(self, 0, win));
    OUT_OF_TURN(MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win));
    EXPECT(MPI_SUCCESS, MPI_Win_complete(win));
    EXPECT(MPI_SUCCESS, MPI_Win_wait(win));

    MPI_Win_fence(0, win);
    MPI_Get(&result, 1, MPI_INT, next, 0, 1, MPI_INT, win);
    OUT_OF_TURN(MPI_Win_lock_all(0, win));
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    OUT_OF_TURN(PUT);
    MPI_Group_free(&self);
    expect_untouched(&window);
}

static void never_called(void *in, void *inout, int *count, MPI_Datatype *type)
{
    fail("a user's op was called on %d of %p, from %p into %p", *count, (void *)*type, in, inout);
}

TEST(bad_arguments_of_a_window_are_refused, WITH_GPU)
{
    window_t window = forgiving_window(ATTACHED, DEVICE);
    const MPI_Aint start = window.starts[0];
    MPI_Win win = window.handle;
    CUdeviceptr small;
    MPI_Count value;
    MPI_Op users;

    CUDA(cuMemAlloc(&small, sizeof(int)));
    MPI_Op_create(never_called, 1, &users);
    MPI_Win_lock_all(0, win);
    EXPECT(MPI_ERR_ARG, MPIX_Put_notify(other, 1, MPI_INT, 0, start, 1, MPI_INT, 1, win));
    EXPECT(MPI_ERR_ARG, MPIX_Win_notify(0, -1, win));
    EXPECT(MPI_ERR_ARG, MPIX_Win_get_notify_value(win, 1, &value));
    EXPECT(MPI_ERR_ARG, MPIX_Win_wait_notify(1, &rank, &(int){1}, 1, win));
    EXPECT(MPI_ERR_RANK, MPIX_Win_wait_notify(1, &size, &(int){1}, 0, win));
    EXPECT(MPI_ERR_COUNT, MPIX_Win_wait_notify(1, &rank, &(int){-1}, 0, win));
    EXPECT(MPI_ERR_RANK, MPIX_Win_notify(size, 0, win));
    EXPECT(MPI_ERR_RANK, MPI_Win_flush(size, win));
    EXPECT(MPI_ERR_TYPE,
           MPIX_Put_notify(other, 1, MPI_DATATYPE_NULL, 0, start, 1, MPI_INT, 0, win));
    EXPECT(MPI_ERR_TRUNCATE, MPI_Put(other, 2, MPI_INT, 0, start, 1, MPI_INT, win));
    EXPECT(MPI_ERR_BUFFER, MPI_Put((void *)small, 4, MPI_INT, 0, start, 4, MPI_INT, win));
    EXPECT(MPI_ERR_OP, MPI_Accumulate(other, 1, MPI_INT, 0, start, 1, MPI_INT, users, win));
    EXPECT(MPI_ERR_OP,
           MPIX_Accumulate_notify(other, 1, MPI_FLOAT, 0, start, 1, MPI_FLOAT, MPI_BXOR, 0, win));
    MPI_Win_unlock_all(win);
    EXPECT(MPI_ERR_RMA_ATTACH, MPI_Win_attach(win, window.memory.data + 4, 4));
    EXPECT(MPI_ERR_RMA_ATTACH, MPI_Win_detach(win, window.memory.data + 4));
    EXPECT(MPI_ERR_BUFFER, MPI_Win_attach(win, (void *)small, 64));
    EXPECT(MPI_ERR_ARG, MPIX_Win_set_num_notify(win, MPI_INFO_NULL, 0));
    EXPECT(MPI_ERR_NOT_SAME, MPIX_Win_set_num_notify(win, MPI_INFO_NULL, 1 + rank));
    EXPECT(MPI_SUCCESS, MPIX_Win_get_notify_value(win, 0, &value));
    CHECK(value == 0);
    MPI_Op_free(&users);
    CUDA(cuMemFree(small));
    expect_untouched(&window);
}

TEST(a_stock_window_has_no_signals, WITH_GPU)
{
    window_t window = forgiving_window(ALLOCATED, HOST);

    MPI_Win_lock_all(0, window.handle);
    EXPECT(MPI_ERR_UNSUPPORTED_OPERATION,
           MPIX_Put_notify(other, 1, MPI_INT, 0, 0, 1, MPI_INT, 0, window.handle));
    MPI_Win_unlock_all(window.handle);
    expect_untouched(&window);
}

static void expect_no_window(const char *keys, MPI_Aint bytes)
{
    MPI_Info info = info_of(keys);
    void *base;
    MPI_Win win;

    CHECK(MPI_Win_allocate(bytes, 1, info, MPI_COMM_WORLD, &base, &win) != MPI_SUCCESS);
    MPI_Info_free(&info);
}

TEST(a_window_fails_on_all_ranks_or_none, WITH_GPU)
{
    const buffer_t memory = buffer_create(DEVICE, 64, 0);
    MPI_Win win;

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    expect_no_window("gpucoll_memory=device", rank == 1 ? (MPI_Aint)1 << 42 : 64);
    expect_no_window(rank == 2 ? "gpucoll_memory=gpu" : NULL, 64);
    CUDA(cuCtxSetCurrent(rank == 1 ? NULL : context));
    expect_no_window("gpucoll_memory=device", 64);
    CUDA(cuCtxSetCurrent(context));
    CHECK(MPI_Win_create(memory.data, rank == 2 ? 1 << 30 : 64, 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                         &win) != MPI_SUCCESS);
    buffer_destroy(&memory);

    window_t window = forgiving_window(CREATED, DEVICE);

    expect_untouched(&window);
}

/* One rank's failed accumulate must not hold up the others' on that target. */
TEST(a_failed_launch_stops_no_other_origin, WITH_GPU)
{
    window_t window = forgiving_window(CREATED, DEVICE);

    MPI_Win_lock_all(0, window.handle);
    if (rank == 1) {
        make_driver_fail("cuLaunchKernel", CUDA_ERROR_LAUNCH_FAILED);
        EXPECT(MPI_ERR_OTHER,
               flushed(MPI_Accumulate(other, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window.handle),
                       0, window.handle));
        make_driver_fail("cuLaunchKernel", CUDA_SUCCESS);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    EXPECT(MPI_SUCCESS,
           MPI_Accumulate(contents, 4, MPI_INT, 0, 0, 4, MPI_INT, MPI_MAX, window.handle));
    EXPECT(MPI_SUCCESS, MPI_Win_unlock_all(window.handle));
    expect_untouched(&window);
}

/* With no launch allowed, every put and get still works. */
TEST(puts_and_gets_launch_no_kernel, WITH_GPU)
{
    window_t window = forgiving_window(CREATED, DEVICE);
    const buffer_t buffer = buffer_create(DEVICE, sizeof contents, 0);
    MPI_Datatype every_other;

    MPI_Type_vector(2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    buffer_write(&buffer, other);
    make_driver_fail("cuLaunchKernel", CUDA_ERROR_LAUNCH_FAILED);
    MPI_Win_fence(0, window.handle);
    MPI_Put(buffer.data, 1, every_other, (rank + 1) % size, 0, 1, every_other, window.handle);
    MPI_Get(buffer.data + 4, 1, every_other, (rank + 1) % size, 4, 1, every_other, window.handle);
    EXPECT(MPI_SUCCESS, MPI_Win_fence(0, window.handle));
    make_driver_fail("cuLaunchKernel", CUDA_SUCCESS);
    window_expect(&window, (int[]){9, 2, 9, 4});
    buffer_expect(&buffer, (int[]){9, 2, 9, 4});
    MPI_Type_free(&every_other);
    buffer_destroy(&buffer);
    window_destroy(&window);
}

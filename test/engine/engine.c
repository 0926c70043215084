/* The engine below the MPI layer. Stock MPI only carries its agreements. */
#include "opal/mca/common/gpucoll/coll/engine.h"

#include "test/support/support.h"

static gpucoll_settings_t settings = GPUCOLL_DEFAULT_SETTINGS;
static int finished_calls;

#define PATH(its_algorithm, its_protocol, ...)                                                     \
    {                                                                                              \
        .algorithm = GPUCOLL_ALGORITHM_##its_algorithm,                                            \
        .protocol = GPUCOLL_PROTOCOL_##its_protocol, __VA_ARGS__                                   \
    }

static const gpucoll_preferences_t every_path[] = {
    PATH(DIRECT, SIMPLE, .share_gpu = true),
    PATH(DIRECT, LL),
    PATH(RING, LL, .channels = 1),
    PATH(RING, SIMPLE),
    PATH(RING, LL128, .channels = 1),
    PATH(TREE, LL, .channels = 2),
    PATH(TREE, SIMPLE),
    PATH(TREE, LL128),
};

static gpucoll_status_t agree(void *oob_context, uint64_t *values)
{
    (void)oob_context;
    MPI_Allreduce(MPI_IN_PLACE, values, GPUCOLL_AGREEMENT_VALUES, MPI_UINT64_T, MPI_MAX,
                  MPI_COMM_WORLD);
    return GPUCOLL_OK;
}

static gpucoll_call_t sum_of(const buffer_t *buffer)
{
    const gpucoll_block_t block = {.address = (uint64_t)buffer->data, .bytes = buffer->bytes};

    return (gpucoll_call_t){.pattern = GPUCOLL_ALLREDUCE,
                            .sides = {{.count = 1, .first = block}, {.count = 1, .first = block}},
                            .in_place = true,
                            .reduction = {GPUCOLL_TYPE_INT32, GPUCOLL_OPERATOR_SUM, 0},
                            .element_bytes = sizeof(int)};
}

static void run_sum(gpucoll_coll_queue_t *coll_queue, const buffer_t *buffer, int salt)
{
    const gpucoll_call_t call = sum_of(buffer);
    gpucoll_result_t result;

    ints_fill(buffer, rank, salt);
    gpucoll_run(coll_queue, &call, &result);
    CHECK(result.status == GPUCOLL_OK);
    ints_expect_sum(buffer, size, salt);
}

/* Its first call forms the team, so later ones need no MPI. */
static gpucoll_coll_queue_t *create_coll_queue(const buffer_t *buffer)
{
    const gpucoll_team_params_t params = {
        .rank = rank, .size = size, .agreement = GPUCOLL_AGREEMENT_SHARED_MEMORY, .agree = agree};
    gpucoll_coll_queue_t *coll_queue = gpucoll_coll_queue_create(&params, &settings);

    run_sum(coll_queue, buffer, 0);
    return coll_queue;
}

static void on_every_path(int count,
                          void (*check)(gpucoll_coll_queue_t *coll_queue, const buffer_t *buffer))
{
    gpucoll_engine_open();
    settings.strict = true;
    /* On pool memory, the first path is the fused kernel. */
    for (int i = 0; i <= COUNT(every_path); i++) {
        const buffer_t buffer = ints_create(i < COUNT(every_path) ? DEVICE : POOL, count);

        settings.preferences = every_path[i % COUNT(every_path)];
        gpucoll_coll_queue_t *coll_queue = create_coll_queue(&buffer);
        check(coll_queue, &buffer);
        gpucoll_coll_queue_destroy(coll_queue);
        buffer_destroy(&buffer);
    }
    gpucoll_engine_close();
}

/* Short calls leave a long one's packets in place until the flags come round again. */
static void alternate_lengths(gpucoll_coll_queue_t *coll_queue, const buffer_t *buffer)
{
    const buffer_t tiny = ints_create(buffer->kind, 1);

    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 15; i++) {
            run_sum(coll_queue, &tiny, i);
        }
        sleep_ms(rank == 0 ? 2 : 0);
        run_sum(coll_queue, buffer, round + 1);
    }
    buffer_destroy(&tiny);
}

TEST(flags_wrap, WITH_GPU)
{
    settings.flag_mask = 15;
    on_every_path(3001, alternate_lengths);
}

static void repeat(gpucoll_coll_queue_t *coll_queue, const buffer_t *buffer)
{
    run_sum(coll_queue, buffer, 1);
    run_sum(coll_queue, buffer, 2);
}

TEST(kernels_pause_at_once, WITH_GPU)
{
    settings.budget_ns = 1;
    settings.model.values[gpucoll_launch_us] = 1000;
    on_every_path(100001, repeat);
}

/* This rank gets the sum of so many ranks' buffers. A round that ran again would spoil that. */
static void pause_in(gpucoll_pattern_t pattern, int summed)
{
    const buffer_t buffer = ints_create(POOL, 300001);
    gpucoll_call_t call = sum_of(&buffer);
    gpucoll_result_t result;

    gpucoll_engine_open();
    settings.budget_ns = 1;
    settings.preferences = (gpucoll_preferences_t)PATH(DIRECT, SIMPLE, .channels = 1);
    settings.model.values[gpucoll_launch_us] = 10000;
    gpucoll_coll_queue_t *coll_queue = create_coll_queue(&buffer);

    call.pattern = pattern;
    if (pattern == GPUCOLL_BROADCAST) {
        call.reduction = (gpucoll_reduction_t){0};
        call.sides[rank == 0 ? GPUCOLL_OUTPUT : GPUCOLL_INPUT] = (gpucoll_side_t){0};
    }
    for (int salt = 1; salt <= 4; salt++) {
        ints_fill(&buffer, rank, salt);
        gpucoll_run(coll_queue, &call, &result);
        CHECK(result.status == GPUCOLL_OK && strcmp(result.path.algorithm, "relay") == 0);
        ints_expect_sum(&buffer, summed, salt);
    }
    gpucoll_coll_queue_destroy(coll_queue);
    gpucoll_engine_close();
}

TEST(listed_blocks_pause_at_once, WITH_GPU)
{
    pause_in(GPUCOLL_SCAN, rank + 1);
}

TEST(shared_slots_pause_at_once, WITH_GPU)
{
    pause_in(GPUCOLL_BROADCAST, 1);
}

/* A call of another length has a plan of its own, and leaves the marked one for the next. */
TEST(plans_are_reused, WITH_GPU)
{
    const buffer_t buffers[] = {ints_create(DEVICE, 1000), ints_create(DEVICE, 1000),
                                ints_create(DEVICE, 2000), ints_create(DEVICE, 1000)};
    const gpucoll_shape_t *shape;

    gpucoll_engine_open();
    gpucoll_coll_queue_t *coll_queue = create_coll_queue(&buffers[0]);
    gpucoll_choice_t *choice = (gpucoll_choice_t *)gpucoll_coll_queue_plan(coll_queue, &shape);

    choice->effort.hops = -1;
    for (int i = 0; i < COUNT(buffers); i++) {
        run_sum(coll_queue, &buffers[i], i);
        CHECK((gpucoll_coll_queue_plan(coll_queue, &shape)->effort.hops == -1) == (i != 2));
    }
    gpucoll_coll_queue_destroy(coll_queue);
    gpucoll_engine_close();
}

/* All other ranks' descriptors fit both plans, so only the last rank's can tell them apart. */
TEST(one_rank_picks_among_plans, WITH_GPU)
{
    const buffer_t buffers[] = {ints_create(DEVICE, 1000),
                                ints_create(rank == size - 1 ? POOL : DEVICE, 1000)};
    const gpucoll_shape_t *shape;

    gpucoll_engine_open();
    gpucoll_coll_queue_t *coll_queue = create_coll_queue(&buffers[0]);
    gpucoll_choice_t *choice = (gpucoll_choice_t *)gpucoll_coll_queue_plan(coll_queue, &shape);

    choice->effort.hops = -1;
    for (int i = 1; i <= 4; i++) {
        run_sum(coll_queue, &buffers[i % 2], i);
        CHECK((gpucoll_coll_queue_plan(coll_queue, &shape)->effort.hops == -1) == (i % 2 == 0));
    }
    gpucoll_coll_queue_destroy(coll_queue);
    gpucoll_engine_close();
}

TEST(multicast_pauses_at_once, WITH_GPU)
{
    const buffer_t buffer = ints_create(DEVICE, 1000001);

    gpucoll_engine_open();
    settings.strict = true;
    settings.budget_ns = 1;
    settings.model.values[gpucoll_simple_step_us] = 1e-3; /* so that chunks are many */
    settings.preferences = (gpucoll_preferences_t)PATH(NVLS, SIMPLE, .channels = 2);
    gpucoll_coll_queue_t *coll_queue = create_coll_queue(&buffer);
    const gpucoll_shape_t *shape;

    repeat(coll_queue, &buffer);
    CHECK(gpucoll_coll_queue_plan(coll_queue, &shape)->loops > 2 * GPUCOLL_ARENA_TURNS);
    gpucoll_coll_queue_destroy(coll_queue);
    gpucoll_engine_close();
}

static void count_finished(const gpucoll_call_t *call, const gpucoll_result_t *result)
{
    (void)call;
    CHECK(result->status == GPUCOLL_OK);
    finished_calls++;
}

static void wait_inside_mpi(int calls)
{
    for (int flag; finished_calls < calls;) {
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    }
    finished_calls = 0;
}

static void compute_meanwhile(gpucoll_coll_queue_t *coll_queue, const buffer_t *buffer)
{
    enum { LAPS_ALONE = 20 };
    const gpucoll_call_t call = sum_of(buffer);
    const buffer_t first = {buffer->data, sizeof(int), buffer->kind, 0, 0};
    arrivals_t *arrivals = arrivals_create();
    int before;
    int now;
    int laps = 0;

    ints_fill(buffer, rank, 7);
    CUDA(cuMemcpyDtoH(&before, (CUdeviceptr)first.data, sizeof before));
    come_last(arrivals, 1);
    gpucoll_submit(coll_queue, &call, count_finished);
    /* Each of these would wait for ever on a kernel that spun until the late rank came. */
    do {
        CUdeviceptr scratch;
        CUDA(cuMemAlloc(&scratch, 1024));
        CUDA(cuMemFree(scratch));
        CUDA(cuCtxSynchronize());
        if (++laps == LAPS_ALONE) {
            arrive(arrivals);
        }
        sleep_ms(1);
        CUDA(cuMemcpyDtoH(&now, (CUdeviceptr)first.data, sizeof now));
    } while (now == before);
    wait_inside_mpi(1);
    ints_expect_sum(buffer, size, 7);
}

TEST(thread_drives_a_pending_call, WITH_GPU)
{
    on_every_path(20001, compute_meanwhile);
}

/* More calls than scratch buffers, two to a queue, started in another order on each rank. */
TEST(leases_cannot_deadlock, WITH_GPU)
{
    enum { COLL_QUEUES = 6, CALLS = 2 * COLL_QUEUES };
    gpucoll_coll_queue_t *coll_queues[COLL_QUEUES];
    gpucoll_call_t calls[CALLS];
    buffer_t buffers[CALLS];

    gpucoll_engine_open();
    settings.preferences = every_path[3];
    for (int i = 0; i < CALLS; i++) {
        buffers[i] = ints_create(DEVICE, 30000 + i);
        calls[i] = sum_of(&buffers[i]);
        if (i < COLL_QUEUES) {
            coll_queues[i] = create_coll_queue(&buffers[i]);
        }
        ints_fill(&buffers[i], rank, i);
    }
    for (int i = 0; i < CALLS; i++) {
        const int coll_queue = (rank % 2 == 0 ? i + rank : CALLS - 1 - i) % COLL_QUEUES;
        gpucoll_submit(coll_queues[coll_queue], &calls[i / COLL_QUEUES * COLL_QUEUES + coll_queue],
                       count_finished);
    }
    wait_inside_mpi(CALLS);
    for (int i = 0; i < CALLS; i++) {
        ints_expect_sum(&buffers[i], size, i);
    }
    for (int i = 0; i < COLL_QUEUES; i++) {
        gpucoll_coll_queue_destroy(coll_queues[i]);
    }
    gpucoll_engine_close();
}

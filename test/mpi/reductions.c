/* Allreduce with predefined ops, against the reference. */
#include "test/support/support.h"

typedef struct trial {
    const element_t *element;
    MPI_Op op;
    int count;
    uint64_t seed;
    bool in_place;
    kind_t kinds[2];
    size_t misalignments[2];
} trial_t;

static char *contribution(const trial_t *trial, int of_rank, int padding)
{
    const size_t bytes = element_span(trial->element, trial->count);
    char *data = memset(malloc(bytes + 1), padding, bytes);

    element_fill(trial->element, trial->op, data, trial->count, trial->seed + (uint64_t)of_rank);
    return data;
}

static void run(const trial_t *trial, MPI_Comm comm)
{
    const size_t bytes = element_span(trial->element, trial->count);
    const buffer_t input = buffer_create(trial->kinds[0], bytes, trial->misalignments[0]);
    const buffer_t output = buffer_create(trial->kinds[1], bytes, trial->misalignments[1]);
    int comm_rank;
    int comm_size;

    MPI_Comm_rank(comm, &comm_rank);
    MPI_Comm_size(comm, &comm_size);
    /* The output's padding has to survive, so it differs from the input's. */
    char *own = contribution(trial, comm_rank, trial->in_place ? GUARD : comm_rank);
    char *expected = contribution(trial, 0, GUARD);
    for (int r = 1; r < comm_size; r++) {
        char *other = contribution(trial, r, 0);
        element_reduce(trial->element, trial->op, expected, other, trial->count);
        free(other);
    }
    buffer_write(trial->in_place ? &output : &input, own);
    MPI_Allreduce(trial->in_place ? MPI_IN_PLACE : input.data, output.data, trial->count,
                  trial->element->type, trial->op, comm);

    char *found = buffer_read(&output);
    if (!elements_equal(trial->element, found, expected, trial->count)) {
        fail("op %d on %d of %s, seed %lu, kinds %d and %d", MPI_Op_c2f(trial->op), trial->count,
             trial->element->name, trial->seed, trial->kinds[0], trial->kinds[1]);
    }
    if (!trial->in_place) {
        buffer_expect(&input, own);
    }
    free(found);
    free(expected);
    free(own);
    buffer_destroy(&input);
    buffer_destroy(&output);
}

TEST(every_op_and_type, WITH_GPU)
{
    for (int e = 0; e < element_count; e++) {
        for (int o = 0; o < op_count; o++) {
            if (op_applies(ops[o], &elements[e])) {
                run(&(trial_t){&elements[e],
                               ops[o],
                               67 + o,
                               (uint64_t)e * 100,
                               o % 2,
                               {DEVICE, DEVICE},
                               {0, 0}},
                    MPI_COMM_WORLD);
            }
        }
    }
}

/* Few and short enough for compute-sanitizer, yet through every way of loading and storing. */
TEST(odd_shapes, WITH_GPU)
{
    for (int e = 0; e < element_count; e += 5) {
        MPI_Op op = elements[e].pair ? MPI_MAXLOC : MPI_SUM;
        const size_t offset = (size_t)(e % 3 * (rank + e) % 16);
        op = elements[e].family == LOGICAL ? MPI_LOR : op;
        run(&(trial_t){&elements[e], op, 1 + e * 301, 1, false, {DEVICE, DEVICE}, {offset, 0}},
            MPI_COMM_WORLD);
    }
}

static void run_random(int trials, int kinds)
{
    static const int limits[] = {4, 70, 3000, 20000, 100000};
    uint64_t shared = seed_of_the_case();
    uint64_t own = shared * 1000 + (uint64_t)rank;

    while (trials-- > 0) {
        trial_t trial = {.seed = draw(&shared), .in_place = draw_below(&shared, 3) == 0};
        const int members = draw_below(&shared, 3) > 0 ? size : 1 + draw_below(&shared, size);
        const bool aligned = draw_below(&shared, 2) == 0;
        MPI_Comm comm;

        do {
            trial.element = &elements[draw_below(&shared, element_count)];
            trial.op = ops[draw_below(&shared, op_count)];
        } while (!op_applies(trial.op, trial.element));
        trial.count = 1 + draw_below(&shared, limits[draw_below(&shared, COUNT(limits))]);
        for (int side = 0; side < 2; side++) {
            trial.kinds[side] = draw_below(&own, 2) == 0 ? DEVICE : draw_below(&own, kinds);
            trial.misalignments[side] = aligned ? 0 : (size_t)draw_below(&own, 16);
        }
        /* Stock Open MPI gets some of these wrong, so each rank has data on a GPU. */
        if (trial.kinds[1] >= PINNED) {
            trial.kinds[0] = DEVICE;
            trial.in_place = false;
        }
        MPI_Comm_split(MPI_COMM_WORLD, rank < members, draw_below(&own, 100), &comm);
        run(&trial, comm);
        MPI_Comm_free(&comm);
    }
}

TEST(random_gpu_memory, WITH_GPU)
{
    run_random(30, PINNED);
}

TEST(random_any_memory, WITH_GPU)
{
    run_random(40, KINDS);
}

/* Long enough to wrap every FIFO, and to bounce in several windows. */
TEST(long_message, WITH_GPU)
{
    check_sum(MPI_COMM_WORLD, DEVICE, is_simulated() ? 5000003 : 40000003);
}

/* In the second sum, the CPU and a kernel take turns at one slot. */
TEST(long_bounced_message, WITH_GPU)
{
    enum { INTS = 5500001 };
    const buffer_t input = ints_create(rank == 1 ? HOST : POOL, INTS);
    const buffer_t output = ints_create(rank == 2 ? HOST : POOL, INTS);

    check_sum_in(MPI_COMM_WORLD, &input, &input, 1);
    check_sum_in(MPI_COMM_WORLD, &input, &output, 2);
}

TEST(a_sum_of_three_passes, WITH_GPU)
{
    check_sum(MPI_COMM_WORLD, POOL, 10500001);
}

TEST(one_sum, WITH_GPU)
{
    check_sum(MPI_COMM_WORLD, DEVICE, 5000);
}

TEST(host_sum, WITHOUT_CUDA)
{
    check_sum(MPI_COMM_WORLD, HOST, 2);
    check_sum(MPI_COMM_WORLD, HOST, 100000);
}

TEST(fortran_kinds, WITH_GPU)
{
    element_t integer = {"a Fortran integer kind", NULL, SIGNED, false, true};
    element_t real = {"a Fortran real kind", NULL, REAL, false, true};

    MPI_Type_create_f90_integer(9, &integer.type);
    MPI_Type_create_f90_real(12, MPI_UNDEFINED, &real.type);
    run(&(trial_t){.element = &integer, .op = MPI_MIN, .count = 99}, MPI_COMM_WORLD);
    run(&(trial_t){.element = &real, .op = MPI_SUM, .count = 99}, MPI_COMM_WORLD);
}

TEST(reduce_local, WITH_GPU)
{
    for (int i = 0; i < KINDS * KINDS; i++) {
        const element_t *element = &elements[i % 2 == 0 ? 4 : element_count - 4];
        const trial_t trial = {.element = element,
                               .op = element->pair ? MPI_MINLOC : MPI_SUM,
                               .count = 1 + i * i,
                               .seed = (uint64_t)i};
        const size_t bytes = element_span(element, trial.count);
        const buffer_t input = buffer_create(i / KINDS, bytes, 8);
        const buffer_t output = buffer_create(i % KINDS, bytes, 0);
        char *operand = contribution(&trial, 0, 0);
        char *expected = contribution(&trial, 1, GUARD);

        buffer_write(&input, operand);
        buffer_write(&output, expected);
        MPI_Reduce_local(input.data, output.data, trial.count, element->type, trial.op);
        element_reduce(element, trial.op, expected, operand, trial.count);
        buffer_expect(&output, expected);
        buffer_expect(&input, operand);
        buffer_destroy(&input);
        buffer_destroy(&output);
        free(operand);
        free(expected);
    }
}

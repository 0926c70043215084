/* Predefined ops give the kernels' answer wherever the host applies them, to any operands. */
#include "ompi_config.h"

#include "test/support/support.h"

#include <float.h>
#include <math.h>

#include "ompi/op/op.h"

/* The first reaches the loops for all widths of vector, and a tail. */
static const int lengths[] = {383, 7};

typedef struct trial {
    const element_t *element;
    MPI_Op op;
    int count;
    size_t bytes;
    size_t extent;
    size_t value_bytes; /* of a real, or of a pair's first field */
    buffer_t operands[2];
    char *expected;
} trial_t;

static bool has_reals(const element_t *element)
{
    return element->family == REAL || element->family == COMPLEX;
}

/* No NaN, and no zeros of both signs: the smaller of those depends on the order. */
static void store_extreme(char *to, size_t bytes, const element_t *element, uint64_t *random)
{
    const uint64_t sign = UINT64_C(1) << (8 * bytes - 1);
    const uint64_t integers[] = {0,    1,        2,        -1,        -2,
                                 sign, sign - 1, sign + 1, sign >> 1, draw(random)};
    const float singles[] = {0, 1, -3, 0.1F, FLT_MAX, -FLT_MAX, FLT_TRUE_MIN, INFINITY, -INFINITY};
    const double doubles[] = {0, 1, -3, 0.1, DBL_MAX, -DBL_MAX, DBL_TRUE_MIN, INFINITY, -INFINITY};

    if (!has_reals(element)) {
        memcpy(to, &integers[draw_below(random, element->family == LOGICAL ? 2 : COUNT(integers))],
               bytes);
    } else if (bytes == sizeof(float)) {
        memcpy(to, &singles[draw_below(random, COUNT(singles))], bytes);
    } else {
        memcpy(to, &doubles[draw_below(random, COUNT(doubles))], bytes);
    }
}

static buffer_t draw_operand(const trial_t *trial, uint64_t *random)
{
    const buffer_t operand = buffer_create(HOST, trial->bytes, 0);
    const size_t step = trial->element->pair ? trial->extent : trial->value_bytes;

    buffer_scramble(&operand, trial->element, trial->op, random);
    for (size_t at = 0; at < trial->bytes; at += step) {
        store_extreme(operand.data + at, trial->value_bytes, trial->element, random);
    }
    return operand;
}

static buffer_t copy_of(const buffer_t *host, kind_t kind)
{
    const buffer_t copy = buffer_create(kind, host->bytes, 0);

    buffer_write(&copy, host->data);
    return copy;
}

static bool is_nan(const char *real, size_t bytes)
{
    union {
        float single;
        double twice;
    } value;

    memcpy(&value, real, bytes);
    return bytes == sizeof(float) ? isnan(value.single) : isnan(value.twice);
}

/* It takes the buffer over. A NaN stands for any NaN. */
static void expect_and_destroy(const trial_t *trial, const buffer_t *result, const char *where)
{
    const bool may_be_nan = has_reals(trial->element) && !trial->element->pair;
    const size_t step = may_be_nan ? trial->value_bytes : 1;
    char *found = buffer_read(result);

    for (size_t at = 0; at < trial->bytes; at += step) {
        if (memcmp(found + at, trial->expected + at, step) != 0 &&
            !(may_be_nan && is_nan(found + at, step) && is_nan(trial->expected + at, step))) {
            fail("%s on %d of %s %s differs from the kernels at byte %zu", trial->op->o_name,
                 trial->count, trial->element->name, where, at);
        }
    }
    free(found);
    buffer_destroy(result);
}

static void reduce_locally(const trial_t *trial)
{
    const buffer_t in_place = copy_of(&trial->operands[1], HOST);
    const buffer_t third = buffer_create(HOST, trial->bytes, 0);
    const ompi_op_base_op_3buff_fns_t *table = &trial->op->o_3buff_intrinsic;
    const int entry = ompi_op_ddt_map[trial->element->type->id];

    MPI_Reduce_local(trial->operands[0].data, in_place.data, trial->count, trial->element->type,
                     trial->op);
    expect_and_destroy(trial, &in_place, "in MPI_Reduce_local");
    table->fns[entry](trial->operands[0].data, trial->operands[1].data, third.data,
                      &(int){trial->count}, &(MPI_Datatype){trial->element->type},
                      table->modules[entry]);
    expect_and_destroy(trial, &third, "into a third buffer");
}

static void reduce_beside_a_host_rank(const trial_t *trial)
{
    const buffer_t own = copy_of(&trial->operands[rank], rank == 0 ? DEVICE : HOST);

    MPI_Allreduce(MPI_IN_PLACE, own.data, trial->count, trial->element->type, trial->op,
                  MPI_COMM_WORLD);
    expect_and_destroy(trial, &own, "beside a host rank");
}

static MPI_Win window;
static char *window_memory;

static void accumulate_on_the_host(const trial_t *trial)
{
    const buffer_t result = buffer_create(HOST, trial->bytes, 0);

    buffer_write(&(buffer_t){.data = window_memory, .bytes = trial->bytes, .kind = HOST},
                 trial->operands[1].data);
    MPI_Win_fence(0, window);
    MPI_Accumulate(trial->operands[0].data, trial->count, trial->element->type, 1 - rank, 0,
                   trial->count, trial->element->type, trial->op, window);
    MPI_Win_fence(0, window);
    buffer_write(&result, window_memory);
    expect_and_destroy(trial, &result, "in MPI_Accumulate");
}

/* Both ranks draw the same operands. */
static void run(trial_t trial, void (*check)(const trial_t *), uint64_t *random)
{
    const element_t *element = trial.element;
    const bool has_halves = element->family == COMPLEX || (element->pair && element->fortran);
    int size_of_type;

    MPI_Type_size(element->type, &size_of_type);
    trial.bytes = element_span(element, trial.count);
    trial.extent = element_span(element, 2) - element_span(element, 1);
    trial.value_bytes =
        has_halves ? size_of_type / 2 : size_of_type - element->pair * (int)sizeof(int);
    trial.operands[0] = draw_operand(&trial, random);
    trial.operands[1] = draw_operand(&trial, random);

    const buffer_t on_gpu[] = {copy_of(&trial.operands[0], DEVICE),
                               copy_of(&trial.operands[1], DEVICE)};

    MPI_Reduce_local(on_gpu[0].data, on_gpu[1].data, trial.count, element->type, trial.op);
    trial.expected = buffer_read(&on_gpu[1]);
    check(&trial);
    free(trial.expected);
    for (int i = 0; i < 2; i++) {
        buffer_destroy(&on_gpu[i]);
        buffer_destroy(&trial.operands[i]);
    }
}

static void run_every_pair(void (*check)(const trial_t *), int length_count)
{
    /* MPI defines no op on these, but Open MPI has them. */
    const element_t characters[] = {{"MPI_CHAR", MPI_CHAR, SIGNED, false, false},
                                    {"MPI_CHARACTER", MPI_CHARACTER, UNSIGNED, false, true}};
    uint64_t random = seed_of_the_case();

    for (int e = 0; e < element_count + COUNT(characters); e++) {
        const element_t *element =
            e < element_count ? &elements[e] : &characters[e - element_count];

        for (int i = 0; i < op_count * length_count; i++) {
            if (op_applies(ops[i % op_count], element)) {
                run((trial_t){.element = element,
                              .op = ops[i % op_count],
                              .count = lengths[i / op_count]},
                    check, &random);
            }
        }
    }
}

TEST(host_ops_match_kernels, WITH_GPU)
{
    run_every_pair(reduce_locally, COUNT(lengths));
}

TEST(host_ops_beside_a_host_rank, WITH_GPU)
{
    CHECK(size == 2);
    run_every_pair(reduce_beside_a_host_rank, 1);
}

/* The key keeps a window of host memory from the stock components. */
static void open_window(void)
{
    const size_t bytes = (size_t)lengths[0] * 2 * sizeof(double);
    MPI_Info info;

    CHECK(size == 2);
    window_memory = malloc(bytes);
    MPI_Info_create(&info);
    MPI_Info_set(info, "gpucoll_signal", "true");
    MPI_Win_create(window_memory, (MPI_Aint)bytes, 1, info, MPI_COMM_WORLD, &window);
    MPI_Info_free(&info);
}

static void close_window(void)
{
    MPI_Win_free(&window);
    free(window_memory);
}

TEST(host_ops_in_a_window, WITH_GPU)
{
    open_window();
    run_every_pair(accumulate_on_the_host, 1);
    close_window();
}

/* With no kernel to ask: 200 and 200 are 144. */
static void check_wrapping(void (*check)(const trial_t *))
{
    const element_t element = {"MPI_UINT8_T", MPI_UINT8_T, UNSIGNED, false, false};
    const buffer_t operand = buffer_create(HOST, (size_t)lengths[0], 0);
    const trial_t trial = {.element = &element,
                           .op = MPI_SUM,
                           .count = lengths[0],
                           .bytes = operand.bytes,
                           .operands = {operand, operand},
                           .expected = memset(malloc(operand.bytes), 144, operand.bytes)};

    memset(operand.data, 200, operand.bytes);
    check(&trial);
    free(trial.expected);
    buffer_destroy(&operand);
}

TEST(host_ops_without_the_coll_component, WITH_GPU)
{
    open_window();
    check_wrapping(accumulate_on_the_host);
    close_window();
}

#if OMPI_MAJOR_VERSION >= 5
static void reduce_by_the_table(const trial_t *trial)
{
    const buffer_t sum = copy_of(&trial->operands[1], HOST);

    ompi_op_reduce(trial->op, trial->operands[0].data, sum.data, (size_t)trial->count,
                   trial->element->type);
    expect_and_destroy(trial, &sum, "in a session");
}

TEST(host_ops_in_each_session, WITHOUT_MPI)
{
    /* Open MPI's own UCX components crash in a second session. */
    setenv("OMPI_MCA_pml", "ob1", 1);
    setenv("OMPI_MCA_osc", "^ucx", 1);
    for (int i = 0; i < 2; i++) {
        MPI_Session session;

        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        check_wrapping(reduce_by_the_table);
        MPI_Session_finalize(&session);
    }
}
#endif

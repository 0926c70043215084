/* Random calls of every collective, against stock Open MPI on host copies. */
#include "test/support/groups.h"

#include <sys/param.h>

enum { SEND, RECEIVE, SIDES };

/* What the ranks of a case may draw. */
typedef struct range {
    int kinds;    /* of memory */
    bool derived; /* datatypes, and the ops that only the host has */
    bool between_groups;
    int scale; /* of the longest counts */
    bool all_long;
    bool exact;   /* blocks, gaps and the buffers' addresses meet exactly; ops' types have gaps */
    bool aligned; /* buffers, and the lengths of blocks */
    bool host_ranks;  /* every other rank has only host memory */
    bool equal_sizes; /* of all ranks' datatypes, which coll/tuned needs */
} range_t;

/* One buffer: the bytes that its blocks span, counted from the address that is passed. */
typedef struct extent {
    MPI_Aint low;
    MPI_Aint high;
    int type_count;
    bool used;
} extent_t;

typedef struct trial {
    range_t range;
    group_t group;
    call_t call;
    form_t form;
    uint64_t seed; /* the same on all ranks */
    uint64_t own;
    bool in_place;
    int root;    /* an id */
    int granule; /* divides every count of units */
    int limit;
    const element_t *element; /* of a reduction */
    MPI_Datatype unit;
    extent_t extents[SIDES];
} trial_t;

static bool reduces(collective_t collective)
{
    return collective >= REDUCE && collective <= EXSCAN;
}

static bool is_typed(collective_t c)
{
    return c == ALLTOALLW || c == NEIGHBOR_ALLTOALLW;
}

static bool gathers_unevenly(collective_t c)
{
    return c == GATHERV || c == ALLGATHERV || c == NEIGHBOR_ALLGATHERV;
}

static bool exchanges_unevenly(collective_t c)
{
    return c == ALLTOALLV || c == NEIGHBOR_ALLTOALLV || is_typed(c);
}

/* How many units one rank sends another, which both can work out. */
static int units(const trial_t *trial, int from, int to)
{
    const collective_t c = trial->call.collective;
    const bool swap = trial->in_place && exchanges_unevenly(c) && to < from;
    const int first = gathers_unevenly(c) || exchanges_unevenly(c) ? (swap ? to : from) : 0;
    const int second =
        c == SCATTERV || c == REDUCE_SCATTER || exchanges_unevenly(c) ? (swap ? from : to) : 0;
    uint64_t state = trial->seed + (uint64_t)first * 1009 + (uint64_t)second * 1000003;

    return draw_below(&state, 8) == 0 ? 0 : trial->granule * (1 + draw_below(&state, trial->limit));
}

static void cover(extent_t *extent, MPI_Aint start, int count, MPI_Datatype type)
{
    MPI_Aint lower;
    MPI_Aint stride;
    MPI_Aint span;

    MPI_Type_get_extent(type, &lower, &stride);
    MPI_Type_get_true_extent(type, &lower, &span);
    if (count > 0) {
        extent->low = MIN(extent->low, start + lower);
        extent->high = MAX(extent->high, start + lower + (count - 1) * stride + span);
    }
    extent->used = true;
}

static MPI_Datatype draw_type(trial_t *trial, int whole, int *width)
{
    if (trial->range.equal_sizes) {
        *width = trial->granule;
        return type_draw(&trial->own, trial->unit, *width);
    }
    *width = whole > 0 && draw_below(&trial->own, 3) == 0 ? whole : trial->granule;
    if (!trial->range.derived || draw_below(&trial->own, 3) == 0) {
        *width = 1;
        return trial->unit;
    }
    return type_draw(&trial->own, trial->unit, *width);
}

/*
 * Where a buffer's first block starts, in bytes or a little further: at its address, as far behind
 * that as the rank has bytes to send, or as far in front.
 */
static MPI_Aint draw_start(trial_t *trial, MPI_Aint multiple)
{
    const collective_t c = trial->call.collective;
    const group_t *group = &trial->group;
    MPI_Aint sent = gathers_unevenly(c) ? units(trial, group->id, 0) : 0;
    int unit_bytes;

    for (int i = 0; !gathers_unevenly(c) && i < group->destination_count; i++) {
        sent += units(trial, group->id, group->destinations[i]);
    }
    MPI_Type_size(trial->unit, &unit_bytes);
    return (draw_below(&trial->own, 3) - 1) * roundup(sent * unit_bytes, multiple);
}

/* In elements, behind a block of `count`. Blocks that are only sent may overlap. */
static int draw_gap(trial_t *trial, int which, int count)
{
    const int gaps[] = {0, 0, 0, count, -count, -count / 2};

    return gaps[draw_below(&trial->own, COUNT(gaps) - (which == SEND ? 0 : 2))];
}

/* Listed blocks lie in a shuffled order with gaps between them. */
static void lay_out(trial_t *trial, int which, const int *block_units, int blocks, bool listed)
{
    side_t *side = which == SEND ? &trial->call.send : &trial->call.receive;
    extent_t *extent = &trial->extents[which];
    const bool typed = is_typed(trial->call.collective);
    const int turn = listed ? draw_below(&trial->own, MOST_PEERS) : 0;
    MPI_Aint at = 0;
    int width;

    side->types[0] = typed ? trial->unit : draw_type(trial, listed ? 0 : block_units[0], &width);
    side->counts[0] = typed ? 0 : block_units[0] / width;
    extent->type_count = typed ? blocks : 1;
    extent->used = true;
    for (int n = 0; n < blocks; n++) {
        const int i = (n + turn) % blocks;
        MPI_Aint lower;
        MPI_Aint stride;

        side->types[i] = typed ? draw_type(trial, block_units[i], &width) : side->types[0];
        MPI_Type_get_extent(side->types[i], &lower, &stride);
        if (listed && trial->range.exact) {
            at += n == 0 ? draw_start(trial, typed ? 1 : stride) : 0;
        } else {
            at += listed && draw_below(&trial->own, 2) == 0 ? stride : 0;
        }
        side->counts[i] = block_units[i] / width;
        side->wide_displacements[i] = typed ? at - lower : at;
        side->displacements[i] = (int)(typed ? at - lower : at / stride);
        cover(extent, side->wide_displacements[i], side->counts[i], side->types[i]);
        at += side->counts[i] * stride;
        at += listed && trial->range.exact ? draw_gap(trial, which, side->counts[i]) * stride : 0;
    }
}

static void describe_movement(trial_t *trial)
{
    const group_t *group = &trial->group;
    const collective_t c = trial->call.collective;
    const bool is_root = group->id == trial->root;
    const bool is_leaf = trial->call.root >= 0 && !(is_root && trial->in_place);
    int sent[MOST_PEERS] = {units(trial, group->id, 0)};
    int received[MOST_PEERS] = {units(trial, 0, group->id)};

    if (c == BCAST || c == SCATTER || c == SCATTERV) {
        if (c == BCAST || is_leaf) {
            lay_out(trial, RECEIVE, received, 1, false);
        }
    } else if (c > GATHERV || is_root) {
        for (int i = 0; i < group->source_count; i++) {
            received[i] = units(trial, group->sources[i], group->id);
        }
        lay_out(trial, RECEIVE, received, group->source_count,
                gathers_unevenly(c) || exchanges_unevenly(c));
    }
    if (c == GATHER || c == GATHERV
            ? is_leaf
            : (c == ALLGATHER || c == NEIGHBOR_ALLGATHER || gathers_unevenly(c)) &&
                  !trial->in_place) {
        lay_out(trial, SEND, sent, 1, false);
    } else if (c == SCATTER || c == SCATTERV ? is_root : c >= ALLTOALL && !trial->in_place) {
        for (int i = 0; i < group->destination_count; i++) {
            sent[i] = units(trial, group->id, group->destinations[i]);
        }
        lay_out(trial, SEND, sent, group->destination_count,
                c == SCATTERV || exchanges_unevenly(c));
    }
}

/* The product of 2 x 2 triangular matrices, packed into a word: it does not commute. */
static void compose(void *in, void *inout, int *count, MPI_Datatype *type)
{
    const uint16_t *f = in;
    uint16_t *g = inout;
    MPI_Aint extent;

    MPI_Type_get_extent(*type, &(MPI_Aint){0}, &extent);
    for (MPI_Aint i = 0; i < *count * extent / 2; i += extent / 2) {
        g[i + 1] = (uint16_t)((unsigned)f[i] * g[i + 1] + f[i + 1]);
        g[i] = (uint16_t)((unsigned)g[i] * f[i]);
    }
}

/* For that op: words with short gaps, or with gaps that are too long to be copied along. */
static const element_t *draw_word_with_gap(trial_t *trial)
{
    static const MPI_Aint extents[] = {8, 64};
    static element_t words[COUNT(extents)];
    const int which = draw_below(&trial->own, COUNT(extents));

    if (words[which].name == NULL) {
        words[which] = (element_t){.name = "", .family = UNSIGNED};
        MPI_Type_create_resized(MPI_UNSIGNED, 0, extents[which], &words[which].type);
        MPI_Type_commit(&words[which].type);
    }
    return &words[which];
}

static void describe_reduction(trial_t *trial, uint64_t *shared)
{
    /* Only pairs that stock Open MPI gets right. */
    static const struct {
        element_t element;
        MPI_Op op;
    } choices[] = {{{"", MPI_INT, SIGNED, false, false}, MPI_SUM},
                   {{"", MPI_FLOAT, REAL, false, false}, MPI_SUM},
                   {{"", MPI_DOUBLE, REAL, false, false}, MPI_MAX},
                   {{"", MPI_BYTE, BYTE, false, false}, MPI_BXOR},
                   {{"", MPI_C_DOUBLE_COMPLEX, COMPLEX, false, false}, MPI_SUM},
                   {{"", MPI_DOUBLE_INT, REAL, true, false}, MPI_MINLOC},
                   {{"", MPI_UNSIGNED, UNSIGNED, false, false}, MPI_OP_NULL}};
    static MPI_Op composition;
    const group_t *group = &trial->group;
    const int choice = draw_below(shared, COUNT(choices) - !trial->range.derived);
    const collective_t c = trial->call.collective;
    const bool scatters = c == REDUCE_SCATTER || c == REDUCE_SCATTER_BLOCK;
    const bool inter = group->sources[0] / SECOND_GROUP != group->id / SECOND_GROUP;
    const bool receives = c != REDUCE || group->id == trial->root;
    side_t *receive = &trial->call.receive;
    int total = 0;

    if (composition == NULL) {
        MPI_Op_create(compose, 0, &composition);
    }
    trial->element = &choices[choice].element;
    trial->call.op = choices[choice].op != MPI_OP_NULL ? choices[choice].op : composition;
    if (trial->range.exact && draw_below(shared, 2) == 0) {
        trial->element = draw_word_with_gap(trial);
        trial->call.op = composition;
    }
    receive->types[0] = trial->element->type;
    /* Two groups must have the same total. */
    for (int i = 0; i < (scatters ? group->size : 1); i++) {
        receive->counts[i] =
            inter && scatters ? units(trial, 0, 0) * group->source_count : units(trial, 0, i);
        total += receive->counts[i];
    }
    if (trial->call.root >= 0) {
        cover(&trial->extents[trial->in_place && receives ? RECEIVE : SEND], 0, total,
              receive->types[0]);
    }
    if (receives) {
        cover(&trial->extents[RECEIVE], 0, receive->counts[scatters ? group->rank : 0],
              receive->types[0]);
    }
}

/* The same blocks, at absolute addresses. */
static void move_to_bottom(side_t *side, int type_count)
{
    for (int i = 0; i < type_count; i++) {
        MPI_Datatype moved;

        MPI_Type_create_hindexed(1, &(int){1}, &(MPI_Aint){(MPI_Aint)side->buffer}, side->types[i],
                                 &moved);
        MPI_Type_commit(&moved);
        side->types[i] = moved;
    }
    side->buffer = MPI_BOTTOM;
}

/* A buffer that MPI says to ignore is a wild pointer. */
static call_t placed(const trial_t *trial, const buffer_t *buffers)
{
    const collective_t c = trial->call.collective;
    call_t call = trial->call;

    for (int which = 0; which < SIDES; which++) {
        side_t *side = which == SEND ? &call.send : &call.receive;
        const bool can_be_in_place = (which == RECEIVE) == (c == SCATTER || c == SCATTERV) &&
                                     (c > REDUCE || trial->group.id == trial->root);

        side->buffer =
            trial->in_place && can_be_in_place ? MPI_IN_PLACE : (void *)(uintptr_t)(8 << which);
        if (trial->extents[which].used) {
            side->buffer = buffers[which].data - trial->extents[which].low;
        }
    }
    return call;
}

/* MPI leaves some bytes undefined: there, whatever was found is right. */
static void compare(const trial_t *trial, const buffer_t *found, const buffer_t *expected,
                    int which)
{
    const collective_t c = trial->call.collective;
    size_t defined = found->bytes;
    char *bytes = buffer_read(found);

    if (which == RECEIVE && c == EXSCAN && trial->group.rank == 0) {
        defined = 0;
    } else if (which == RECEIVE && (c == REDUCE_SCATTER || c == REDUCE_SCATTER_BLOCK)) {
        defined = element_span(trial->element, trial->call.receive.counts[trial->group.rank]);
    }
    for (size_t i = 0; i < defined; i++) {
        if (bytes[i] != expected->data[i]) {
            fail("collective %d in form %d, seed %lu, in place %d: byte %zu of %zu on side %d in "
                 "memory of kind %d",
                 c, trial->form, trial->seed, trial->in_place, i, defined, which, found->kind);
        }
    }
    free(bytes);
}

/* Types made here are freed while the call is pending. */
static void begin(const trial_t *trial, const buffer_t *buffers, bool bottom, MPI_Request *request)
{
    static call_t call;

    call = placed(trial, buffers);
    for (int which = 0; bottom && which < SIDES; which++) {
        if (trial->extents[which].used) {
            move_to_bottom(which == SEND ? &call.send : &call.receive,
                           trial->extents[which].type_count);
        }
    }
    CHECK(call_begin(&call, trial->form, trial->group.comm, request) == MPI_SUCCESS);
    for (int which = 0; bottom && which < SIDES; which++) {
        for (int i = 0; i < trial->extents[which].type_count; i++) {
            type_release((which == SEND ? call.send : call.receive).types[i]);
        }
    }
}

static void run(trial_t *trial)
{
    const bool bottom =
        trial->range.derived && trial->element == NULL && draw_below(&trial->own, 6) == 0;
    /* coll/self scales Alltoallw's displacements, and coll/inter takes a group's types as equal. */
    const bool stock_is_wrong = trial->group.size == 1 || trial->range.between_groups;
    MPI_Request request = MPI_REQUEST_NULL;
    buffer_t buffers[SIDES];
    buffer_t copies[SIDES];

    for (int which = 0; which < SIDES; which++) {
        const size_t bytes = (size_t)(trial->extents[which].high - trial->extents[which].low);
        const int kinds = stock_is_wrong && which == RECEIVE ? PINNED : trial->range.kinds;
        const kind_t drawn =
            draw_below(&trial->own, 2) == 0 ? DEVICE : draw_below(&trial->own, kinds);
        const kind_t kind =
            trial->range.host_ranks && rank % 2 == 1 && !stock_is_wrong ? HOST : drawn;
        const int offset =
            trial->range.aligned ? 0 : draw_below(&trial->own, 2) * draw_below(&trial->own, 16);

        buffers[which] = buffer_create(kind, bytes, (size_t)(kind >= PINNED ? offset & 8 : offset));
        copies[which] = buffer_create(HOST, bytes, 0);
    }
    for (int start = 0; start < (trial->form == PERSISTENT ? 2 : 1); start++) {
        for (int which = 0; which < SIDES; which++) {
            buffer_scramble(&copies[which], trial->element, trial->call.op, &trial->own);
            buffer_write(&buffers[which], copies[which].data);
        }
        if (start == 0) {
            begin(trial, buffers, bottom, &request);
        }
        CHECK(trial->form != PERSISTENT || MPI_Start(&request) == MPI_SUCCESS);
        const call_t reference = placed(trial, copies);
        CHECK(call_make(&reference, stock_is_wrong ? NONBLOCKING : BLOCKING, trial->group.stock) ==
              MPI_SUCCESS);
        CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        compare(trial, &buffers[SEND], &copies[SEND], SEND);
        compare(trial, &buffers[RECEIVE], &copies[RECEIVE], RECEIVE);
    }
    if (trial->form == PERSISTENT) {
        MPI_Request_free(&request);
    }
    for (int which = 0; which < SIDES; which++) {
        buffer_destroy(&buffers[which]);
        buffer_destroy(&copies[which]);
        for (int i = 0; i < trial->extents[which].type_count; i++) {
            type_release((which == SEND ? trial->call.send : trial->call.receive).types[i]);
        }
    }
}

static void draw_and_run(range_t range, collective_t collective, form_t form, uint64_t seed)
{
    static const MPI_Datatype unit_types[] = {MPI_BYTE, MPI_INT, MPI_DOUBLE};
    const int limits[] = {2, 30, range.scale / 10, range.scale};
    const bool neighbors = collective >= NEIGHBOR_ALLGATHER;
    const bool inter =
        range.between_groups && !neighbors && collective != SCAN && collective != EXSCAN;
    trial_t trial = {
        .range = range, .form = form, .seed = seed, .own = seed * 1000 + (uint64_t)rank};
    uint64_t shared = seed;

    trial.group =
        group_draw(neighbors ? WITH_NEIGHBORS : (inter ? BETWEEN_GROUPS : PLAIN), draw(&shared));
    trial.call.collective = collective;
    trial.in_place = draw_below(&shared, 3) == 0 && !neighbors && !inter && collective != BCAST;
    trial.unit = unit_types[draw_below(&shared, COUNT(unit_types))];
    trial.granule = range.aligned ? 16 : (int[]){1, 4, 12}[draw_below(&shared, 3)];
    trial.limit = 1 + (range.all_long ? range.scale : limits[draw_below(&shared, COUNT(limits))]) /
                          trial.granule;
    for (int i = 0; i < MOST_PEERS; i++) {
        trial.call.send.types[i] = MPI_BYTE;
        trial.call.receive.types[i] = MPI_BYTE;
    }
    if (collective <= REDUCE) {
        const int side = inter ? draw_below(&shared, 2) : 0;
        const bool ours = side == trial.group.id / SECOND_GROUP;

        trial.call.root = draw_below(&shared, ours ? trial.group.size : trial.group.source_count);
        trial.root = trial.call.root + side * SECOND_GROUP;
        if (inter && ours) {
            trial.call.root = trial.root == trial.group.id ? MPI_ROOT : MPI_PROC_NULL;
        }
    }
    if (reduces(collective)) {
        describe_reduction(&trial, &shared);
    } else {
        describe_movement(&trial);
    }
    run(&trial);
    group_destroy(&trial.group);
}

/* Every collective in every form. */
static void run_random(range_t range)
{
    uint64_t shared = seed_of_the_case();

    for (int i = 0; i < COLLECTIVES * FORMS; i++) {
        const uint64_t seed = draw(&shared) % 1000000000;

        if (getenv("TEST_VERBOSE") != NULL && rank == 0) {
            fprintf(stderr, "collective %d in form %d, seed %lu\n", i / FORMS, i % FORMS, seed);
        }
        draw_and_run(range, i / FORMS, i % FORMS, seed);
    }
}

TEST(collectives_plain, WITH_GPU)
{
    run_random((range_t){.kinds = PINNED, .scale = 30000});
}

TEST(collectives_mixed, WITH_GPU)
{
    run_random((range_t){.kinds = KINDS, .derived = true, .scale = 5000});
}

TEST(collectives_with_gaps, WITH_GPU)
{
    run_random((range_t){.kinds = PINNED, .derived = true, .scale = 30000});
}

TEST(collectives_long, WITH_GPU)
{
    run_random((range_t){.kinds = KINDS, .derived = true, .scale = 600000});
}

TEST(collectives_between_groups, WITH_GPU)
{
    run_random((range_t){.kinds = KINDS, .derived = true, .between_groups = true, .scale = 200000});
}

/* The cases that name these have the calls staged. */
static range_t exact_range(void)
{
    return (range_t){.kinds = KINDS, .derived = true, .scale = 1500, .exact = true};
}

TEST(staged_calls, WITH_GPU)
{
    run_random(exact_range());
}

/* Addresses meet most often where the blocks are short, aligned and contiguous. */
TEST(staged_blocks_that_meet, WITH_GPU)
{
    static const collective_t listed[] = {GATHERV,
                                          SCATTERV,
                                          ALLGATHERV,
                                          ALLTOALLV,
                                          ALLTOALLW,
                                          NEIGHBOR_ALLGATHERV,
                                          NEIGHBOR_ALLTOALLV,
                                          NEIGHBOR_ALLTOALLW};
    const range_t range = {.kinds = VMM, .scale = 30, .exact = true, .aligned = true};
    uint64_t shared = seed_of_the_case();

    for (int i = 0; i < 3 * COUNT(listed) * FORMS; i++) {
        draw_and_run(range, listed[i % COUNT(listed)], i % FORMS, draw(&shared) % 1000000000);
    }
}

TEST(staged_calls_beside_host_ranks, WITH_GPU)
{
    range_t range = exact_range();

    range.host_ranks = true;
    run_random(range);
}

TEST(staged_calls_between_groups, WITH_GPU)
{
    range_t range = exact_range();

    range.between_groups = true;
    run_random(range);
}

TEST(staged_calls_cut_by_the_element, WITH_GPU)
{
    range_t range = exact_range();

    range.host_ranks = true;
    range.equal_sizes = true;
    range.all_long = true;
    run_random(range);
}

/* Across nodes, persistent calls get small network buffers once others hold the large ones. */
TEST(collectives_in_short_fragments, WITH_GPU)
{
    enum { LARGE_NET_BUFFERS = 4, COUNT = 100000 };
    const buffer_t buffer = ints_create(DEVICE, COUNT);
    MPI_Request holders[LARGE_NET_BUFFERS];
    uint64_t shared = seed_of_the_case();

    for (int i = 0; i < LARGE_NET_BUFFERS; i++) {
        PERSISTENT(Allreduce)
        (MPI_IN_PLACE, buffer.data, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL,
         &holders[i]);
    }
    for (int i = 0; i < 2 * ALLTOALL; i++) {
        if (i % ALLTOALL == BCAST || i % ALLTOALL >= REDUCE) {
            draw_and_run((range_t){.kinds = i < ALLTOALL ? PINNED : KINDS,
                                   .derived = i >= ALLTOALL,
                                   .scale = 100000,
                                   .all_long = true},
                         i % ALLTOALL, PERSISTENT, draw(&shared) % 1000000000);
        }
    }
    for (int i = 0; i < LARGE_NET_BUFFERS; i++) {
        MPI_Request_free(&holders[i]);
    }
}

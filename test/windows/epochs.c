/*
 * Random epochs against a model. Every rank draws all ranks' operations alike, issues its own, and
 * applies all to host copies of the windows. Each stripe of a window has one use in an epoch, so
 * the outcome is defined.
 */
#include <sys/uio.h>
#include <unistd.h>

#include "test/support/calls.h"
#include "test/windows/windows.h"

enum {
    SMALL_STRIPES = 5,
    STRIPE_BYTES = 8 << 10,
    LARGE_STRIPE_BYTES = 640 << 10,
    WINDOW_BYTES = SMALL_STRIPES * STRIPE_BYTES + LARGE_STRIPE_BYTES,
    MOST_RANKS = 8,
    MOST_BUFFERS = 8 * MOST_RANKS * (SMALL_STRIPES + 1),
};

typedef enum { FENCE, GROUPS, LOCK_EACH, LOCK_ALL, REQUESTS, MODES } sync_t;
typedef enum { PUT, GET, ADD, FETCH_AND_ADD, FETCH_AND_REPLACE, REPLACE, FETCH } verb_t;

typedef struct shape {
    MPI_Datatype type;
    int count;
    MPI_Aint start; /* from the lowest byte to the address */
    size_t span;
} shape_t;

typedef struct epoch {
    const window_t *window;
    uint64_t *state;
    char **models;
    sync_t sync;
    int buffer_count;
    buffer_t buffers[MOST_BUFFERS];
    char *expected[MOST_BUFFERS];
    int request_count;
    MPI_Request requests[MOST_BUFFERS];
} epoch_t;

static bool is_stock;

static shape_t draw_shape(uint64_t *state, int width, int count, size_t room)
{
    shape_t shape = {.type = MPI_UNSIGNED, .count = width * count, .span = 4UL * width * count};
    MPI_Aint lowest;
    MPI_Aint reach;
    MPI_Aint extent;

    if (draw_below(state, 2) == 0) {
        return shape;
    }
    MPI_Datatype type = type_draw(state, MPI_UNSIGNED, width);

    MPI_Type_get_extent(type, &lowest, &extent);
    MPI_Type_get_true_extent(type, &lowest, &reach);
    const size_t span = (size_t)(reach + (count - 1) * extent);

    if (span > room) {
        type_release(type);
        return shape;
    }
    return (shape_t){type, count, -lowest, span};
}

static unsigned *packed(const char *memory, const shape_t *shape, int bytes)
{
    unsigned *values = malloc((size_t)bytes);

    MPI_Pack(memory + shape->start, shape->count, shape->type, values, bytes, &(int){0},
             MPI_COMM_SELF);
    return values;
}

static void unpack(char *memory, const shape_t *shape, const unsigned *values, int bytes)
{
    MPI_Unpack(values, bytes, &(int){0}, memory + shape->start, shape->count, shape->type,
               MPI_COMM_SELF);
}

/* Takes over `after`. */
static char *add_buffer(epoch_t *epoch, kind_t kind, const shape_t *shape, const char *before,
                        char *after)
{
    buffer_t *buffer = &epoch->buffers[epoch->buffer_count];

    *buffer = buffer_create(context != NULL ? kind : HOST, shape->span, 0);
    buffer_write(buffer, before);
    epoch->expected[epoch->buffer_count++] = after;
    return buffer->data + shape->start;
}

static void issue(epoch_t *epoch, verb_t verb, char *operand, char *result, const shape_t *shapes,
                  int target, MPI_Aint displacement)
{
#define OPERAND operand, shapes[1].count, shapes[1].type
#define RESULT result, shapes[2].count, shapes[2].type
#define TARGET target, displacement, shapes[0].count, shapes[0].type
#define EITHER(plain, with_request, ...)                                                           \
    (epoch->sync == REQUESTS                                                                       \
         ? with_request(__VA_ARGS__, win, &epoch->requests[epoch->request_count++])                \
         : plain(__VA_ARGS__, win))
    MPI_Win win = epoch->window->handle;
    MPI_Op op = verb == ADD || verb == FETCH_AND_ADD ? MPI_SUM : MPI_REPLACE;

    if (verb == PUT) {
        EITHER(MPI_Put, MPI_Rput, OPERAND, TARGET);
    } else if (verb == GET) {
        EITHER(MPI_Get, MPI_Rget, RESULT, TARGET);
    } else if (verb == ADD || verb == REPLACE) {
        EITHER(MPI_Accumulate, MPI_Raccumulate, OPERAND, TARGET, op);
    } else {
        EITHER(MPI_Get_accumulate, MPI_Rget_accumulate, OPERAND, RESULT, TARGET,
               verb == FETCH ? MPI_NO_OP : op);
    }
}

static void operate(epoch_t *epoch, verb_t verb, int origin, int target, int stripe)
{
    static const kind_t kinds[] = {DEVICE, DEVICE, DEVICE, HOST, HOST, PINNED, MANAGED, POOL, VMM};
    uint64_t *state = epoch->state;
    const size_t room = stripe < SMALL_STRIPES ? STRIPE_BYTES : LARGE_STRIPE_BYTES;
    const int width = 1 + draw_below(state, stripe < SMALL_STRIPES ? 24 : 600);
    const int count = 1 + draw_below(state, (int)room / 4 / width >> draw_below(state, 5));
    const int bytes = 4 * width * count;
    shape_t shapes[3];
    char *before[3];
    char *after[3];
    char *buffers[3] = {0};

    for (int i = 0; i < 3; i++) {
        shapes[i] = draw_shape(state, width, count, i == 0 ? room : 2 * room);
        /* MPI takes no displacement below 0. */
        while (i == 0 && shapes[0].start < -(MPI_Aint)stripe * STRIPE_BYTES) {
            type_release(shapes[0].type);
            shapes[0] = draw_shape(state, width, count, room);
        }
        before[i] = random_bytes(state, i == 0 ? 0 : shapes[i].span);
    }
    const size_t offset = (size_t)stripe * STRIPE_BYTES +
                          4UL * draw_below(state, (int)(room - shapes[0].span) / 4 + 1);
    unsigned *found = packed(epoch->models[target] + offset, &shapes[0], bytes);
    unsigned *operand = packed(before[1], &shapes[1], bytes);

    for (int i = 1; i < 3; i++) {
        const kind_t kind = kinds[draw_below(state, COUNT(kinds))];

        if (origin == rank) {
            after[i] = memcpy(malloc(shapes[i].span), before[i], shapes[i].span);
            buffers[i] = add_buffer(epoch, kind, &shapes[i], before[i], after[i]);
        }
    }
    if (origin == rank) {
        if (verb != PUT && verb != ADD && verb != REPLACE) {
            unpack(after[2], &shapes[2], found, bytes);
        }
        issue(epoch, verb, buffers[1], buffers[2], shapes, target,
              epoch->window->starts[target] + (MPI_Aint)offset + shapes[0].start);
    }
    for (int i = 0; (verb == ADD || verb == FETCH_AND_ADD) && i < bytes / 4; i++) {
        operand[i] += found[i];
    }
    if (verb != GET && verb != FETCH) {
        unpack(epoch->models[target] + offset, &shapes[0], operand, bytes);
    }
    for (int i = 0; i < 3; i++) {
        type_release(shapes[i].type);
        free(before[i]);
    }
    free(found);
    free(operand);
}

static void use_stripe(epoch_t *epoch, int target, int stripe)
{
    uint64_t *state = epoch->state;
    const int use = draw_below(state, 4);
    const int only_origin = draw_below(state, size);

    for (int left = use == 0 ? 1 : 1 + draw_below(state, 3); left > 0; left--) {
        if (use == 0) {
            operate(epoch, PUT, only_origin, target, stripe);
        } else if (use == 1) {
            operate(epoch, ADD + draw_below(state, FETCH - ADD + 1), only_origin, target, stripe);
        } else {
            operate(epoch, use == 2 ? GET : ADD, draw_below(state, size), target, stripe);
        }
    }
}

static void open_epoch(const epoch_t *epoch, int assertion)
{
    MPI_Win win = epoch->window->handle;
    MPI_Group all;

    if (epoch->sync == FENCE) {
        MPI_Win_fence(assertion != 0 ? MPI_MODE_NOPRECEDE : 0, win);
    } else if (epoch->sync == GROUPS) {
        MPI_Win_get_group(win, &all);
        MPI_Win_post(all, assertion, win);
        if (assertion != 0) {
            MPI_Barrier(MPI_COMM_WORLD);
        }
        MPI_Win_start(all, assertion, win);
        MPI_Group_free(&all);
    } else if (epoch->sync != LOCK_EACH) {
        MPI_Win_lock_all(assertion, win);
    }
}

static void check_buffers(epoch_t *epoch)
{
    for (int i = 0; i < epoch->buffer_count; i++) {
        buffer_expect(&epoch->buffers[i], epoch->expected[i]);
        /* What still reads it would now carry the wrong data. */
        buffer_write(&epoch->buffers[i], memset(epoch->expected[i], 0, epoch->buffers[i].bytes));
        buffer_destroy(&epoch->buffers[i]);
        free(epoch->expected[i]);
    }
    epoch->buffer_count = 0;
}

static void close_epoch(epoch_t *epoch, bool variant)
{
    MPI_Win win = epoch->window->handle;
    int done = 0;

    if (epoch->sync == FENCE) {
        MPI_Win_fence(variant ? MPI_MODE_NOSUCCEED : 0, win);
    } else if (epoch->sync == GROUPS) {
        MPI_Win_complete(win);
        check_buffers(epoch);
        while (variant && !done) {
            MPI_Win_test(win, &done);
        }
        if (!variant) {
            MPI_Win_wait(win);
        }
    } else {
        if (epoch->sync == REQUESTS) {
            MPI_Waitall(epoch->request_count, epoch->requests, MPI_STATUSES_IGNORE);
        } else if (epoch->sync == LOCK_ALL) {
            (variant ? MPI_Win_flush_local_all : MPI_Win_flush_all)(win);
        }
        check_buffers(epoch);
        if (epoch->sync != LOCK_EACH) {
            MPI_Win_unlock_all(win);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void run_epoch(const window_t *window, uint64_t *state, char **models, sync_t sync)
{
    static epoch_t epoch;
    const bool variant = draw_below(state, 2);

    epoch = (epoch_t){.window = window, .state = state, .models = models, .sync = sync};
    /* Open MPI's osc/sm hangs after a post with MPI_MODE_NOCHECK. */
    const bool may_assert = sync != GROUPS || !is_stock;

    open_epoch(&epoch, draw_below(state, 3) == 0 && may_assert ? MPI_MODE_NOCHECK : 0);
    for (int target = 0; target < size; target++) {
        if (sync == LOCK_EACH) {
            MPI_Win_lock((target + rank + variant) % 2 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED,
                         target, 0, window->handle);
        }
        for (int stripe = 0; stripe < SMALL_STRIPES + (target == variant); stripe++) {
            use_stripe(&epoch, target, stripe);
        }
        if (sync == LOCK_EACH) {
            (variant ? MPI_Win_flush_local : MPI_Win_flush)(target, window->handle);
            check_buffers(&epoch);
            MPI_Win_unlock(target, window->handle);
        }
    }
    close_epoch(&epoch, variant);
    window_expect(window, models[rank]);
    check_buffers(&epoch);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void run_epochs(flavor_t flavor, kind_t kind, const char *keys)
{
    uint64_t state = seed_of_the_case() * 100 + flavor;
    window_t window = window_create(flavor, kind, WINDOW_BYTES, keys);
    char *models[MOST_RANKS] = {0};

    CHECK(size <= MOST_RANKS);
    for (int i = 0; i < size; i++) {
        models[i] = random_bytes(&state, WINDOW_BYTES);
    }
    window_write(&window, models[rank]);
    for (int i = 0; i < 2 * MODES; i++) {
        run_epoch(&window, &state, models, i < MODES ? i : draw_below(&state, MODES));
    }
    window_destroy(&window);
    for (int i = 0; i < size; i++) {
        free(models[i]);
    }
}

TEST(window_epochs, WITH_GPU)
{
    for (flavor_t flavor = 0; flavor < FLAVORS; flavor++) {
        run_epochs(flavor, DEVICE, NULL);
    }
}

TEST(window_epochs_without_sms, WITH_GPU)
{
    run_epochs(CREATED, DEVICE, "gpucoll_zero_sm=true");
}

TEST(window_epochs_on_mixed_memory, WITH_GPU)
{
    static const kind_t kinds[] = {POOL, HOST, VMM, MANAGED, SPLIT_VMM, PINNED, PRIVATE_VMM};

    run_epochs(CREATED, kinds[rank % COUNT(kinds)], NULL);
    run_epochs(ATTACHED, kinds[(rank + 3) % COUNT(kinds)], NULL);
    run_epochs(ALLOCATED, rank % 2 == 0 ? HOST : DEVICE, NULL);
}

TEST(window_epochs_on_host_memory, WITH_GPU)
{
    run_epochs(CREATED, HOST, "gpucoll_signal=true");
}

/* Operations with a GPU buffer take the proxy, beside those that do not. */
TEST(origins_reach_attached_host_memory_themselves, WITH_GPU)
{
    struct {
        pid_t pid;
        struct iovec vector;
    } peer = {getpid(), {&size, sizeof size}};
    int reads;

    MPI_Sendrecv_replace(&peer, sizeof peer, MPI_BYTE, (rank + 1) % size, 0, MPI_ANY_SOURCE, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    reads = process_vm_readv(peer.pid, &(struct iovec){&reads, sizeof reads}, 1, &peer.vector, 1,
                             0) > 0;
    MPI_Allreduce(MPI_IN_PLACE, &reads, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (!reads) {
        skip("processes cannot read each other's memory");
    }
    run_epochs(ATTACHED, HOST, NULL);
}

/* The case leaves only components that refuse it. */
TEST(a_host_window_that_no_stock_component_takes, WITH_GPU)
{
    run_epochs(CREATED, HOST, NULL);
}

TEST(window_epochs_beside_a_rank_without_cuda, WITHOUT_CUDA)
{
    if (rank != 1) {
        open_gpu();
    }
    run_epochs(CREATED, rank != 1 ? DEVICE : HOST, NULL);
    CHECK(rank != 1 || cuCtxGetCurrent(&(CUcontext){0}) == CUDA_ERROR_NOT_INITIALIZED);
}

TEST(stock_window_takes_gpu_buffers, WITH_GPU)
{
    is_stock = true;
    run_epochs(ALLOCATED, HOST, NULL);
    is_stock = false;
}

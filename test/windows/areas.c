/* Operations whose data is in several places, or does not fill its buffers. */
#include <sys/mman.h>

#include "test/windows/windows.h"

/* A split VMM buffer changes mappings after 32 bytes. */
enum { INTS = 16, SEAM_BYTES = 32, BUFFERS = 4 };

typedef struct areas {
    MPI_Win win;
    buffer_t buffers[BUFFERS];
} areas_t;

static const kind_t area_kinds[BUFFERS] = {DEVICE, HOST, SPLIT_VMM, PINNED};

static void count_from(int first, int *values, int count)
{
    for (int i = 0; i < count; i++) {
        values[i] = first + i;
    }
}

/* The first two are cut inside an element. */
static MPI_Aint seam_of(int buffer)
{
    return buffer < 2 ? SEAM_BYTES + 2 : SEAM_BYTES;
}

/* Each buffer is two adjacent areas. */
static areas_t areas_attach(void)
{
    areas_t areas;

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &areas.win);
    for (int i = 0; i < BUFFERS; i++) {
        const buffer_t buffer = buffer_create(area_kinds[i], sizeof(int[INTS]), 0);

        MPI_Win_attach(areas.win, buffer.data, seam_of(i));
        MPI_Win_attach(areas.win, buffer.data + seam_of(i), (MPI_Aint)buffer.bytes - seam_of(i));
        areas.buffers[i] = buffer;
    }
    MPI_Win_lock_all(0, areas.win);
    return areas;
}

static void areas_detach(areas_t *areas)
{
    MPI_Win_unlock_all(areas->win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < BUFFERS; i++) {
        MPI_Win_detach(areas->win, areas->buffers[i].data);
        MPI_Win_detach(areas->win, areas->buffers[i].data + seam_of(i));
        buffer_destroy(&areas->buffers[i]);
    }
    MPI_Win_free(&areas->win);
}

/* Of the rank so far ahead. */
static void fetch_addresses(const areas_t *areas, int distance, MPI_Aint *addresses)
{
    for (int i = 0; i < BUFFERS; i++) {
        addresses[i] = (MPI_Aint)areas->buffers[i].data;
    }
    MPI_Sendrecv_replace(addresses, BUFFERS, MPI_AINT, (rank + size - distance) % size, 0,
                         (rank + distance) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Leaves three times the values that count from `first`. */
static void use_every_verb(MPI_Win win, int target, MPI_Datatype type, kind_t kind, int first)
{
    int values[BUFFERS * INTS];
    MPI_Request request;
    int count;

    MPI_Type_size(type, &count);
    count /= (int)sizeof(int);
    const buffer_t source = ints_create(kind, count);
    const buffer_t result = ints_create(kind, count);

    count_from(first, values, count);
    buffer_write(&source, values);
    MPI_Put(source.data, count, MPI_INT, target, 0, 1, type, win);
    MPI_Win_flush(target, win);
    MPI_Rget(result.data, count, MPI_INT, target, 0, 1, type, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_expect(&result, values);
    MPI_Accumulate(source.data, count, MPI_INT, target, 0, 1, type, MPI_REPLACE, win);
    MPI_Accumulate(source.data, count, MPI_INT, target, 0, 1, type, MPI_SUM, win);
    MPI_Rget_accumulate(source.data, count, MPI_INT, result.data, count, MPI_INT, target, 0, 1,
                        type, MPI_SUM, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(target, win);
    for (int i = 0; i < count; i++) {
        values[i] *= 2;
    }
    buffer_expect(&result, values);
    buffer_destroy(&source);
    buffer_destroy(&result);
}

static void reach_buffers(const areas_t *areas, int distance, int from, int count, kind_t kind)
{
    const int first = 1000 * from + 100 * distance + (int)kind;
    MPI_Aint addresses[BUFFERS];
    MPI_Datatype type;
    int expected[INTS];

    fetch_addresses(areas, distance, addresses);
    MPI_Type_create_hindexed_block(count, INTS, addresses + from, MPI_INT, &type);
    MPI_Type_commit(&type);
    use_every_verb(areas->win, (rank + distance) % size, type, kind, first);
    MPI_Type_free(&type);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int buffer = 0; buffer < count; buffer++) {
        for (int i = 0; i < INTS; i++) {
            expected[i] = 3 * (first + buffer * INTS + i);
        }
        buffer_expect(&areas->buffers[from + buffer], expected);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

TEST(an_access_may_span_attached_areas, WITH_GPU)
{
    areas_t areas = areas_attach();

    for (int round = 0; round < 4; round++) {
        for (int from = 0; from < BUFFERS; from++) {
            reach_buffers(&areas, round % 2, from, 1, round < 2 ? HOST : DEVICE);
        }
        reach_buffers(&areas, round % 2, 0, 2, round < 2 ? HOST : DEVICE);
        reach_buffers(&areas, round % 2, 0, BUFFERS, round < 2 ? HOST : DEVICE);
    }
    areas_detach(&areas);
}

/* The first goes to the target, and the second could be done on its mapped memory. */
TEST(accumulates_over_one_area_and_two_keep_their_order, WITH_GPU)
{
    areas_t areas = areas_attach();
    const int next = (rank + 1) % size;
    MPI_Aint addresses[BUFFERS];
    int values[INTS];
    int found;

    fetch_addresses(&areas, 1, addresses);
    for (int round = 0; round < 20; round++) {
        count_from(round, values, INTS);
        MPI_Accumulate(values, INTS, MPI_INT, next, addresses[0], INTS, MPI_INT, MPI_REPLACE,
                       areas.win);
        MPI_Fetch_and_op(NULL, &found, MPI_INT, next, addresses[0], MPI_NO_OP, areas.win);
        MPI_Win_flush(next, areas.win);
        CHECK(found == round);
    }
    areas_detach(&areas);
}

TEST(a_hole_between_attached_areas_is_refused, WITH_GPU)
{
    window_t window = window_create(ATTACHED, DEVICE, sizeof(int[3]), NULL);
    char *memory = window.memory.data;

    window_write(&window, (int[]){1, 2, 3});
    MPI_Win_set_errhandler(window.handle, MPI_ERRORS_RETURN);
    MPI_Win_detach(window.handle, memory);
    MPI_Win_attach(window.handle, memory, sizeof(int));
    MPI_Win_attach(window.handle, memory + sizeof(int[2]), sizeof(int));
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window.handle);
    for (int target = 0; target < size; target++) {
        const int error = MPI_Put((int[]){7, 8, 9}, 3, MPI_INT, target, window.starts[target], 3,
                                  MPI_INT, window.handle);

        EXPECT(MPI_ERR_RMA_RANGE,
               error != MPI_SUCCESS ? error : MPI_Win_flush(target, window.handle));
    }
    MPI_Win_unlock_all(window.handle);
    MPI_Barrier(MPI_COMM_WORLD);
    window_expect(&window, (int[]){1, 2, 3});
    window_destroy(&window);
}

/* Its ends are host memory, and it counts from the lower one. */
TEST(an_origin_may_have_gpu_memory_between_host_pieces, WITH_GPU)
{
    static int low = 1;
    int high = 3;
    window_t window = window_create(CREATED, DEVICE, sizeof(int[3]), NULL);
    const buffer_t middle = ints_create(DEVICE, 1);
    const MPI_Aint places[] = {0, (MPI_Aint)middle.data - (MPI_Aint)&low,
                               (MPI_Aint)&high - (MPI_Aint)&low};
    MPI_Datatype type;

    buffer_write(&middle, &(int){2});
    MPI_Type_create_hindexed_block(3, 1, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Win_fence(0, window.handle);
    MPI_Put(&low, 1, type, (rank + 1) % size, 0, 3, MPI_INT, window.handle);
    MPI_Win_fence(0, window.handle);
    window_expect(&window, (int[]){1, 2, 3});
    MPI_Type_free(&type);
    buffer_destroy(&middle);
    window_destroy(&window);
}

/* The target is every other int, and the result has room to spare. */
static void bring_too_little(kind_t window_kind, kind_t kind, int brought, MPI_Op op)
{
    enum { REACHED = 300 };
    window_t window = window_create(ATTACHED, window_kind, sizeof(int[2 * REACHED]), NULL);
    const buffer_t source = ints_create(kind, REACHED);
    const buffer_t result = ints_create(kind, REACHED + 1);
    const int next = (rank + 1) % size;
    int contents[2 * REACHED];
    int fetched[REACHED + 1];
    MPI_Datatype every_other;

    MPI_Type_vector(REACHED, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    count_from(1000, fetched, REACHED + 1);
    buffer_write(&source, fetched);
    buffer_write(&result, fetched);
    count_from(0, contents, 2 * REACHED);
    window_write(&window, contents);
    MPI_Win_fence(0, window.handle);
    MPI_Get_accumulate(source.data, brought, MPI_INT, result.data, REACHED + 1, MPI_INT, next,
                       window.starts[next], 1, every_other, op, window.handle);
    MPI_Win_fence(0, window.handle);
    for (int i = 0, place = 0; i < REACHED; i++, place += 2) {
        fetched[i] = place;
        contents[place] = i >= brought ? place : 1000 + i + (op == MPI_SUM ? place : 0);
    }
    buffer_expect(&result, fetched);
    window_expect(&window, contents);
    MPI_Type_free(&every_other);
    buffer_destroy(&source);
    buffer_destroy(&result);
    window_destroy(&window);
}

/* Its fields have a hole between them. */
static void bring_one_pair_of_two(void)
{
    struct {
        short value;
        int index;
    } pairs[2] = {{1, 10}, {2, 20}}, brought = {5, 50}, found[2] = {0};
    window_t window = window_create(CREATED, DEVICE, sizeof pairs, NULL);

    window_write(&window, pairs);
    MPI_Win_fence(0, window.handle);
    MPI_Get_accumulate(&brought, 1, MPI_SHORT_INT, found, 2, MPI_SHORT_INT, (rank + 1) % size, 0, 2,
                       MPI_SHORT_INT, MPI_MAXLOC, window.handle);
    MPI_Win_fence(0, window.handle);
    copy_bytes(pairs, window.memory.data, sizeof pairs);
    CHECK(found[0].value == 1 && found[0].index == 10);
    CHECK(found[1].value == 2 && found[1].index == 20);
    CHECK(pairs[0].value == 5 && pairs[0].index == 50 && pairs[1].index == 20);
    window_destroy(&window);
}

TEST(an_origin_may_be_shorter_than_its_target, WITH_GPU)
{
    bring_too_little(DEVICE, DEVICE, 1, MPI_SUM);
    bring_too_little(DEVICE, HOST, 299, MPI_REPLACE);
    bring_too_little(HOST, DEVICE, 7, MPI_SUM);
    bring_too_little(HOST, HOST, 0, MPI_SUM);
    bring_one_pair_of_two();
}

enum { PARTED_INTS = 1 << 17, QUARTER = PARTED_INTS / 4 };

/* The first two quarters are a registration each, and the rest is pageable. */
static int *register_in_part(void)
{
    int *memory = mmap(NULL, sizeof(int[PARTED_INTS]), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(memory != MAP_FAILED);
    CUDA(cuMemHostRegister(memory, sizeof(int[QUARTER]), 0));
    CUDA(cuMemHostRegister(memory + QUARTER, sizeof(int[QUARTER]), 0));
    return memory;
}

static void release_parts(int *memory)
{
    CUDA(cuMemHostUnregister(memory));
    CUDA(cuMemHostUnregister(memory + QUARTER));
    munmap(memory, sizeof(int[PARTED_INTS]));
}

/* The test's own copies must not cross a registration's end either. */
static void copy_quarters(int *to, const int *from)
{
    for (int start = 0; start < PARTED_INTS; start += QUARTER) {
        copy_bytes(to + start, from + start, sizeof(int[QUARTER]));
    }
}

/* Short pieces across the ends come after enough others to be batched. */
static void get_in_pieces(int *local, int target, MPI_Win win)
{
    static const int ends[] = {1,
                               2,
                               3,
                               4,
                               5,
                               6,
                               7,
                               8,
                               9,
                               QUARTER - 2,
                               QUARTER + 2,
                               2 * QUARTER - 2,
                               2 * QUARTER + 2,
                               PARTED_INTS};

    for (int i = 0, start = 0; i < COUNT(ends); start = ends[i++]) {
        MPI_Get(local + start, ends[i] - start, MPI_INT, target, start, ends[i] - start, MPI_INT,
                win);
    }
}

static void move_both_ways(int *local, int *memory, int target)
{
    int *values = malloc(sizeof(int[PARTED_INTS]));
    MPI_Info info = info_of("gpucoll_signal=true");
    MPI_Win win;

    MPI_Win_create(memory, sizeof(int[PARTED_INTS]), sizeof(int), info, MPI_COMM_WORLD, &win);
    count_from(1, values, PARTED_INTS);
    copy_quarters(local, values);
    MPI_Win_fence(0, win);
    MPI_Put(local, PARTED_INTS, MPI_INT, target, 0, PARTED_INTS, MPI_INT, win);
    for (int times = 2; times <= 3; times++) {
        MPI_Win_fence(0, win);
        count_from(1, values, PARTED_INTS);
        copy_quarters(local, values);
        MPI_Accumulate(local, PARTED_INTS, MPI_INT, target, 0, PARTED_INTS, MPI_INT, MPI_SUM, win);
        MPI_Win_fence(0, win);
        if (times == 2) {
            MPI_Get(local, PARTED_INTS, MPI_INT, target, 0, PARTED_INTS, MPI_INT, win);
        } else {
            get_in_pieces(local, target, win);
        }
        MPI_Win_fence(0, win);
        copy_quarters(values, local);
        for (int i = 0; i < PARTED_INTS; i++) {
            CHECK(values[i] == times * (i + 1));
        }
    }
    MPI_Win_free(&win);
    MPI_Info_free(&info);
    free(values);
}

TEST(host_memory_may_be_registered_in_part, WITH_GPU)
{
    const buffer_t on_gpu = ints_create(DEVICE, PARTED_INTS);
    int *on_host = register_in_part();

    for (int distance = 0; distance < 2; distance++) {
        move_both_ways(on_host, (int *)on_gpu.data, (rank + distance) % size);
        move_both_ways((int *)on_gpu.data, on_host, (rank + distance) % size);
    }
    release_parts(on_host);
    buffer_destroy(&on_gpu);
}

/* Datatypes of many short rows. */
#include <stdatomic.h>

#include "opal/mca/common/gpucoll/observe/include/gpucoll-profiler.h"
#include "test/windows/windows.h"

/* A launch for every 16 rows would make thousands. */
enum { INTS = 60000, MOST_LAUNCHES = 8 };

static void count_launches(const gpucoll_event_t *event, void *launches)
{
    *(atomic_int *)launches += event->kind == GPUCOLL_EVENT_KERNEL_LAUNCH;
}

/* Rows of so many ints with a gap of one; with 0, irregular places. */
static int place_of(int index, int row)
{
    return row > 0 ? index + index / row : 2 * index + (index % 7 < 3);
}

static MPI_Datatype type_of(int row)
{
    static int places[INTS];
    MPI_Datatype type;

    for (int i = 0; i < INTS; i++) {
        places[i] = place_of(i, row);
    }
    if (row > 0) {
        MPI_Type_vector(INTS / row, row, row + 1, MPI_INT, &type);
    } else {
        MPI_Type_create_indexed_block(INTS, 1, places, MPI_INT, &type);
    }
    MPI_Type_commit(&type);
    return type;
}

static void accumulate_rows(kind_t kind, int origin_row, int target_row)
{
    static int values[2 * INTS];
    static int expected[2 * INTS];
    window_t window = window_create(CREATED, DEVICE, sizeof expected, NULL);
    const buffer_t source = ints_create(kind, 2 * INTS);
    MPI_Datatype origin_type = type_of(origin_row);
    MPI_Datatype target_type = type_of(target_row);
    atomic_int launches = 0;

    for (int i = 0; i < 2 * INTS; i++) {
        expected[i] = values[i] = i;
    }
    buffer_write(&source, values);
    window_write(&window, values);
    CHECK(gpucoll_profiler_attach(count_launches, &launches));
    MPI_Win_fence(0, window.handle);
    MPI_Accumulate(source.data, 1, origin_type, (rank + 1) % size, 0, 1, target_type, MPI_SUM,
                   window.handle);
    MPI_Win_fence(0, window.handle);
    CHECK(gpucoll_profiler_detach(count_launches, &launches));
    CHECK(launches > 0 && launches <= MOST_LAUNCHES);
    for (int i = 0; i < INTS; i++) {
        expected[place_of(i, target_row)] += place_of(i, origin_row);
    }
    window_expect(&window, expected);
    MPI_Type_free(&origin_type);
    MPI_Type_free(&target_type);
    buffer_destroy(&source);
    window_destroy(&window);
}

TEST(rows_of_different_lengths_take_few_launches, WITH_GPU)
{
    accumulate_rows(HOST, 3, 2);
    accumulate_rows(HOST, 0, 5);
    accumulate_rows(DEVICE, 3, 2);
    accumulate_rows(DEVICE, 4, 6);
}

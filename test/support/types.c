#include "test/support/calls.h"

void type_release(MPI_Datatype type)
{
    int combiner;

    MPI_Type_get_envelope(type, &(int){0}, &(int){0}, &(int){0}, &combiner);
    if (combiner != MPI_COMBINER_NAMED) {
        MPI_Type_free(&type);
    }
}

static int draw_divisor(uint64_t *state, int number)
{
    int divisor = 1 + draw_below(state, number < 8 ? number : 8);

    while (number % divisor != 0) {
        divisor--;
    }
    return divisor;
}

static MPI_Datatype subarray(uint64_t *state, MPI_Datatype unit, int width)
{
    int parts[3] = {draw_divisor(state, width)};
    int wholes[3];
    int starts[3];
    MPI_Datatype type;

    parts[1] = draw_divisor(state, width / parts[0]);
    parts[2] = width / parts[0] / parts[1];
    for (int i = 0; i < 3; i++) {
        starts[i] = draw_below(state, 2);
        wholes[i] = starts[i] + parts[i] + draw_below(state, 2);
    }
    MPI_Type_create_subarray(3, wholes, parts, starts,
                             draw_below(state, 2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, unit, &type);
    return type;
}

/* Pieces of any length, which run backwards from the origin or forwards. */
static MPI_Datatype irregular(uint64_t *state, MPI_Datatype unit, int width)
{
    enum { MOST_PIECES = 7 };
    const bool backwards = draw_below(state, 2);
    int lengths[MOST_PIECES];
    int places[MOST_PIECES];
    int count = 0;
    MPI_Datatype type;

    for (int at = 0; width > 0; width -= lengths[count++]) {
        lengths[count] = count == MOST_PIECES - 1 ? width : 1 + draw_below(state, (width + 1) / 2);
        at += draw_below(state, 3);
        places[count] = backwards ? -at - lengths[count] : at;
        at += lengths[count];
    }
    MPI_Type_indexed(count, lengths, places, unit, &type);
    return type;
}

/* With room before and after its data. */
static MPI_Datatype loosened(uint64_t *state, MPI_Datatype inner, MPI_Aint unit_bytes)
{
    const MPI_Aint before = unit_bytes * draw_below(state, 3);
    MPI_Aint lower;
    MPI_Aint extent;
    MPI_Datatype type;

    MPI_Type_get_extent(inner, &lower, &extent);
    MPI_Type_create_resized(inner, lower - before,
                            extent + before + unit_bytes * draw_below(state, 2), &type);
    MPI_Type_free(&inner);
    return type;
}

MPI_Datatype type_draw(uint64_t *state, MPI_Datatype unit, int width)
{
    const int rows = draw_divisor(state, width);
    const int way = draw_below(state, 5);
    MPI_Datatype type;
    int unit_bytes;

    MPI_Type_size(unit, &unit_bytes);
    if (way == 0) {
        MPI_Type_contiguous(width, unit, &type);
    } else if (way <= 2) {
        MPI_Type_vector(width / rows, rows, (rows + draw_below(state, 3)) * (way == 1 ? 1 : -1),
                        unit, &type);
    } else {
        type = (way == 3 ? subarray : irregular)(state, unit, width);
    }
    type = draw_below(state, 3) == 0 ? loosened(state, type, unit_bytes) : type;
    MPI_Type_commit(&type);
    return type;
}

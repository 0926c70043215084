/*
 * Where a target's signal counters lie, for whoever writes or reads them. They only rise. A stream
 * can write a value but not add one, so each cell has one writer, and a reader sums the cells.
 */
#ifndef GPUCOLL_RMA_COUNTERS_H
#define GPUCOLL_RMA_COUNTERS_H

#include <stddef.h>
#include <stdint.h>

/* Who at the origin counts the signals. */
typedef enum gpucoll_writer {
    GPUCOLL_WRITER_HOST, /* a standard call, though a stream or the target may do its store */
    GPUCOLL_WRITER_STREAM,
    GPUCOLL_WRITER_KERNEL,
    GPUCOLL_WRITERS,
} gpucoll_writer_t;

enum { GPUCOLL_ORIGIN_CELLS_BYTES = 32 };

/* From the start of the target's page. */
static inline size_t gpucoll_cell_offset(int ranks, int index, int origin, gpucoll_writer_t writer)
{
    return ((size_t)index * (size_t)ranks + (size_t)origin) * GPUCOLL_ORIGIN_CELLS_BYTES +
           writer * sizeof(uint64_t);
}

#endif

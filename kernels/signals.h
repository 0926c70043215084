/* What the host passes to the kernels that send and await signals in a graph. */
#ifndef GPUCOLL_KERNELS_SIGNALS_H
#define GPUCOLL_KERNELS_SIGNALS_H

#include "kernels/gpucoll-window.h"

enum { GPUCOLL_MAX_AWAITED = 32 };

typedef struct gpucoll_signal_arguments {
    uint64_t cells;  /* the target's gpucoll_cells_t for this rank */
    uint64_t failed; /* as in a channel */
} gpucoll_signal_arguments_t;

typedef struct gpucoll_awaited {
    uint32_t rank;
    uint32_t count;
} gpucoll_awaited_t;

typedef struct gpucoll_await_arguments {
    uint64_t cells; /* of one counter, by origin */
    uint64_t alerts;
    uint32_t count;
    gpucoll_awaited_t awaited[GPUCOLL_MAX_AWAITED];
} gpucoll_await_arguments_t;

#endif

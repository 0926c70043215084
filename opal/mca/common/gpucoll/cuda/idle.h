/*
 * Tells without waiting whether a context has unfinished work. Safe on any thread; the context must
 * be entered.
 */
#ifndef GPUCOLL_CUDA_IDLE_H
#define GPUCOLL_CUDA_IDLE_H

#include "opal/mca/common/gpucoll/cuda/context.h"

typedef enum gpucoll_idleness {
    GPUCOLL_CONTEXT_IDLE,
    GPUCOLL_CONTEXT_BUSY,
    GPUCOLL_CONTEXT_MAY_BE_BUSY,
} gpucoll_idleness_t;

/*
 * It cannot tell with a driver before 12.5, and once the program has made a graph: the question
 * ruins every capture in the context, and the driver does not say whether one is under way.
 */
GPUCOLL_EXPORT gpucoll_idleness_t gpucoll_context_idleness(const gpucoll_context_t *context);

/* For MPI_Finalize, by when a program has ended its captures. */
gpucoll_idleness_t gpucoll_context_final_idleness(const gpucoll_context_t *context);

#endif

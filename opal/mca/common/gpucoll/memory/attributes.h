/* What a copy needs to know of the memory at its ends. Safe on any thread. */
#ifndef GPUCOLL_MEMORY_ATTRIBUTES_H
#define GPUCOLL_MEMORY_ATTRIBUTES_H

#include "opal/mca/common/gpucoll/cuda/context.h"
#include "opal/mca/common/gpucoll/memory/layout.h"

typedef enum gpucoll_memory_type {
    GPUCOLL_IN_PAGEABLE,    /* or any other host memory, even one that is registered in part */
    GPUCOLL_IN_PINNED,      /* all in one registration */
    GPUCOLL_IN_PEER,        /* another process's host memory, which no copy queue reaches */
    GPUCOLL_IN_MAPPED_HOST, /* pinned, and kernels reach it at the same address */
    GPUCOLL_IN_DEVICE,      /* mapped in the context that copies */
    GPUCOLL_IN_ELSEWHERE,   /* in another context: only copies reach it */
    GPUCOLL_IN_SEVERAL,     /* allocations, one of them a GPU's: likewise */
} gpucoll_memory_type_t;

static inline bool gpucoll_is_on_host(gpucoll_memory_type_t memory_type)
{
    return memory_type <= GPUCOLL_IN_MAPPED_HOST;
}

typedef struct gpucoll_memory_attributes {
    gpucoll_memory_type_t memory_type; /* GPUCOLL_IN_DEVICE means in `context` */
    gpucoll_context_t *context;
    gpucoll_allocation_t allocation;
} gpucoll_memory_attributes_t;

/* Makes the type that for copies in another context. */
static inline void gpucoll_memory_attributes_relate(gpucoll_memory_attributes_t *attributes,
                                                    const gpucoll_context_t *context)
{
    if (attributes->memory_type == GPUCOLL_IN_DEVICE && attributes->context != context) {
        attributes->memory_type = GPUCOLL_IN_ELSEWHERE;
    }
}

/* GPUCOLL_ERR_BUFFER if it runs past a GPU allocation. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_block_locate(const gpucoll_block_t *block,
                                                     gpucoll_memory_attributes_t *attributes);
/* Whether any of it is in GPU memory, which is then `context`'s. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_block_context(const gpucoll_block_t *block,
                                                      gpucoll_context_t **context);

#endif

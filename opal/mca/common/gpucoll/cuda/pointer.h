/* What kind of memory an address is in. Needs no current context, and works before cuInit. */
#ifndef GPUCOLL_CUDA_POINTER_H
#define GPUCOLL_CUDA_POINTER_H

#include <stdint.h>

#include "opal/mca/common/gpucoll/cuda/driver.h"

typedef enum gpucoll_memory_kind {
    GPUCOLL_MEMORY_HOST,    /* pageable or pinned */
    GPUCOLL_MEMORY_IPC,     /* cudaMalloc: shared by handle */
    GPUCOLL_MEMORY_VMM,     /* shared by file descriptor */
    GPUCOLL_MEMORY_PRIVATE, /* pool, managed, static, and VMM that cannot be exported */
} gpucoll_memory_kind_t;

/* Of host memory, only the kind and `pinned` are set. */
typedef struct gpucoll_allocation {
    gpucoll_memory_kind_t kind;
    bool pinned;
    CUresult refusal; /* of the driver to describe it; then it has no context to be found */
    int ordinal;
    CUcontext context; /* NULL for VMM and pool memory */
    uint64_t id;       /* never reused within the process */
    uint64_t base;
    uint64_t bytes;
} gpucoll_allocation_t;

/* For ordinary host memory this is the quicker question. */
GPUCOLL_EXPORT bool gpucoll_pointer_is_pageable(uint64_t address);
/* Likewise, but pinned memory counts too. */
bool gpucoll_pointer_is_host(uint64_t address);

GPUCOLL_EXPORT void gpucoll_pointer_classify(uint64_t address, gpucoll_allocation_t *allocation);

/*
 * Classifies a span, and returns how many of its bytes exist. One that runs on through further VMM
 * mappings is whole, but private.
 */
uint64_t gpucoll_span_classify(uint64_t address, uint64_t bytes, gpucoll_allocation_t *allocation);

/* False once the driver says that it was freed, or its context destroyed or reset. */
bool gpucoll_allocation_lives(uint64_t address, uint64_t id);

#endif

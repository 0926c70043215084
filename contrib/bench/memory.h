/* The kinds of GPU memory that programs pass to MPI. */
#ifndef BENCH_MEMORY_H
#define BENCH_MEMORY_H

#include "contrib/bench/bench.h"

// clang-format off
#define BENCH_MEMORIES(X)                                                                          \
    X(MALLOC, "malloc") X(POOL, "pool") X(PRIVATE_VMM, "private-vmm") X(SPLIT_VMM, "split-vmm")    \
    X(MANAGED, "managed") X(ARENA, "arena")

typedef enum bench_memory {
    BENCH_MEMORIES(BENCH_ENUMERATOR)
    BENCH_MEMORY_COUNT,
    BENCH_WHOLE_VMM, /* one exportable handle, for --vmm */
    BENCH_PINNED     /* host memory, which any MPI takes */
} bench_memory_t;
// clang-format on

typedef struct bench_allocation {
    bench_memory_t memory;
    CUdeviceptr address;
    /* Of VMM: the reservation, which handles of one length fill. */
    CUdeviceptr base;
    size_t handle_bytes;
    size_t handles;
} bench_allocation_t;

/* Any stream may use it at once, and none may still do so when it is freed. */
bench_allocation_t bench_allocate(bench_memory_t memory, size_t bytes);
void bench_free(const bench_allocation_t *allocation);

/* Collective. The arena must be open while there are allocations of its kind. */
void bench_arena_open(void);
void bench_arena_close(void);

/* Collective. What is free on this rank's GPU, while no rank allocates. */
size_t bench_free_bytes(void);
/* Collective. Whether every rank can make `count` such allocations, with memory to spare. */
bool bench_has_room(bench_memory_t memory, size_t bytes, int count);

#endif

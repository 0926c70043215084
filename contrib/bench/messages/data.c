/* What the parts do with their buffers. */
#include "contrib/bench/messages/messages.h"

#include <stdlib.h>

void *allocate_on_host(size_t bytes)
{
    void *memory = malloc(bytes);

    if (memory == NULL) {
        bench_fail("out of host memory");
    }
    return memory;
}

buffers_t allocate_buffers(bench_memory_t kind, size_t bytes)
{
    return (buffers_t){.send = bench_allocate(kind, bytes), .receive = bench_allocate(kind, bytes)};
}

void free_buffers(const buffers_t *buffers)
{
    bench_free(&buffers->send);
    bench_free(&buffers->receive);
}

void fill_buffers(const buffers_t *buffers, size_t bytes, unsigned salt)
{
    /* No float of a pattern is 0. */
    CUDA(cuMemsetD8Async(buffers->receive.address, 0, bytes, CU_STREAM_LEGACY));
    bench_fill(buffers->send.address, bytes, salt);
}

void copy_and_sync(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    CUDA(cuMemcpyAsync(to, from, bytes, bench.stream));
    CUDA(cuStreamSynchronize(bench.stream));
}

bool holds_data_of(int rank, CUdeviceptr buffer, size_t bytes, unsigned salt)
{
    const bench_pattern_t pattern = {.buffer = buffer,
                                     .count = bytes / sizeof(float),
                                     .first_rank = (uint32_t)rank,
                                     .ranks = 1,
                                     .salt = salt};

    return bench_patterns_hold(&pattern, 1);
}

/* Filling, checking, and the floor. These use plain loads and stores, as any program would. */
#include "contrib/bench/kernels.h"
#include "kernels/device.cuh"

namespace gpucoll
{

#ifdef __CUDACC__
template <typename Value>
GPUCOLL_INLINE Value *reach(uint64_t address)
{
    return reinterpret_cast<Value *>(address);
}
#endif

struct alignas(16) Floats {
    float x, y, z, w;
};

GPUCOLL_INLINE uint64_t first_item()
{
    return uint64_t{block_index()} * BENCH_THREADS + thread_index();
}

GPUCOLL_INLINE uint64_t item_stride()
{
    return uint64_t{block_count()} * BENCH_THREADS;
}

/* Scrambled, yet whole numbers, so that a sum is exact in any order. */
GPUCOLL_INLINE float expected(const bench_pattern_t &pattern, uint64_t i)
{
    float sum = 0;
    for (uint32_t rank = pattern.first_rank; rank < pattern.first_rank + pattern.ranks; rank++) {
        const uint32_t mixed =
            (static_cast<uint32_t>(i) + pattern.salt + rank * 7919) * 2654435761U;
        sum += static_cast<float>((mixed ^ mixed >> 15) % 65536 + 1);
    }
    return sum;
}

GPUCOLL_ENTRY(bench_fill, bench_pattern_t, BENCH_THREADS, 1)
{
    for (uint64_t i = first_item(); i < arguments.count; i += item_stride()) {
        *reach<float>(arguments.buffer + i * sizeof(float)) = expected(arguments, i);
    }
}

GPUCOLL_ENTRY(bench_check, bench_pattern_t, BENCH_THREADS, 1)
{
    for (uint64_t i = first_item(); i < arguments.count; i += item_stride()) {
        if (*reach<float>(arguments.buffer + i * sizeof(float)) != expected(arguments, i)) {
            *reach<uint32_t>(arguments.wrong) = 1;
        }
    }
}

GPUCOLL_ENTRY(bench_floor, bench_floor_t, BENCH_THREADS, 1)
{
    for (uint64_t i = first_item(); i < arguments.vectors; i += item_stride()) {
        Floats sum{};
        for (uint32_t rank = 0; rank < arguments.ranks; rank++) {
            const Floats v = *reach<Floats>(arguments.inputs[rank] + i * sizeof(Floats));
            sum = {sum.x + v.x, sum.y + v.y, sum.z + v.z, sum.w + v.w};
        }
        for (uint32_t rank = 0; rank < arguments.ranks; rank++) {
            *reach<Floats>(arguments.outputs[rank] + i * sizeof(Floats)) = sum;
        }
    }
}

} // namespace gpucoll

/* Filling, checking, and the floor. These use plain loads and stores, as any program would. */
#include "contrib/bench/kernels.h"
#include "kernels/device.cuh"

namespace gpucoll
{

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

template <typename Flows>
GPUCOLL_INLINE void run_flows(const Flows &flows)
{
    const uint32_t flow = block_index() / flows.blocks_for_a_flow;
    const uint64_t *sources = &flows.addresses[flow * (flows.sources + flows.destinations)];
    const uint64_t *destinations = sources + flows.sources;
    const uint64_t threads = uint64_t{flows.blocks_for_a_flow} * BENCH_THREADS;

    for (uint64_t i = first_item() - flow * threads; i < flows.vectors; i += threads) {
        Floats sum{};

        for (uint32_t n = 0; n < flows.sources; n++) {
            const Floats v = *reach<Floats>(sources[n] + i * sizeof(Floats));

            sum = {sum.x + v.x, sum.y + v.y, sum.z + v.z, sum.w + v.w};
            if (flows.prefixes != 0) {
                *reach<Floats>(destinations[n] + i * sizeof(Floats)) = sum;
            }
        }
        for (uint32_t n = 0; flows.prefixes == 0 && n < flows.destinations; n++) {
            *reach<Floats>(destinations[n] + i * sizeof(Floats)) = sum;
        }
    }
}

GPUCOLL_ENTRY(bench_floor, bench_floor_t, BENCH_THREADS, 1)
{
    run_flows(arguments);
}

GPUCOLL_ENTRY(bench_wide_floor, bench_wide_floor_t, BENCH_THREADS, 1)
{
    run_flows(arguments);
}

/* Arithmetic with no memory traffic. The result never is negative, but the compiler cannot know. */
GPUCOLL_ENTRY(bench_compute, bench_compute_t, BENCH_THREADS, 1)
{
    auto value = static_cast<float>(thread_index());

    for (uint32_t round = 0; round < arguments.rounds; round++) {
        value = value * 0.999F + 1;
    }
    if (value < 0) {
        *reach<float>(arguments.result) = value;
    }
}

} // namespace gpucoll

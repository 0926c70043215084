/* LL128's unit: 128 bytes that eight threads store at once, of which the last eight are a flag. */
#ifndef GPUCOLL_KERNELS_LINE_CUH
#define GPUCOLL_KERNELS_LINE_CUH

#include "kernels/frame.cuh"

namespace gpucoll
{

constexpr uint32_t warp_threads = 32;
constexpr uint32_t line_threads = 8;

GPUCOLL_INLINE bool holds_flag()
{
    return thread_index() % line_threads == line_threads - 1;
}

GPUCOLL_INLINE uint64_t half(Vector v, uint64_t which)
{
    return uint64_t{v.word[2 * which + 1]} << 32 | v.word[2 * which];
}

GPUCOLL_INLINE Vector of_halves(uint64_t first, uint64_t second)
{
    return {{static_cast<uint32_t>(first), static_cast<uint32_t>(first >> 32),
             static_cast<uint32_t>(second), static_cast<uint32_t>(second >> 32)}};
}

} // namespace gpucoll

#endif

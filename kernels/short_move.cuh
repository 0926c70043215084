/*
 * Moves so short that a thread takes one vector. Their time goes on cache misses for code and
 * arguments, so this kernel has no loop, no search and few arguments; move.cuh does all the rest.
 */
#ifndef GPUCOLL_KERNELS_SHORT_MOVE_CUH
#define GPUCOLL_KERNELS_SHORT_MOVE_CUH

#include "kernels/buffer.cuh"
#include "kernels/combine.cuh"
#include "kernels/frame.cuh"

namespace gpucoll
{

template <typename Access>
GPUCOLL_INLINE void move_vector(const gpucoll_short_move_arguments_t &moves, uint32_t move,
                                uint32_t offset, Access access)
{
    const uint32_t first_source = move * (moves.source_count + moves.destination_count);
    const uint32_t first_destination = first_source + moves.source_count;
    Vector loaded[GPUCOLL_SHORT_FAN] = {};

    GPUCOLL_UNROLL
    for (uint32_t i = 0; i < GPUCOLL_SHORT_FAN; i++) {
        if (i < moves.source_count) {
            loaded[i] = access.load(moves.addresses[first_source + i] + offset);
        }
    }
    const Vector result = fold(moves.reduction, loaded, moves.source_count);
    GPUCOLL_NO_UNROLL
    for (uint32_t i = 0; i < moves.destination_count; i++) {
        access.store(moves.addresses[first_destination + i] + offset, result);
    }
}

GPUCOLL_ENTRY(gpucoll_short_move, gpucoll_short_move_arguments_t, GPUCOLL_SHORT_MOVE_THREADS, 4)
{
    const uint32_t thread = block_index() * GPUCOLL_SHORT_MOVE_THREADS + thread_index();
    const uint32_t move = thread >> arguments.thread_bits;
    const uint32_t offset = (thread - (move << arguments.thread_bits)) * GPUCOLL_VECTOR_BYTES;
    const uint32_t bytes = arguments.bytes[move];

    run_once(arguments.frame, [&] {
        if (arguments.aligned && offset + GPUCOLL_VECTOR_BYTES <= bytes) {
            move_vector(arguments, move, offset, WholeVectors{});
        } else if (offset < bytes) {
            move_vector(arguments, move, offset, WholeWords{bytes - offset});
        }
    });
}

} // namespace gpucoll

#endif

/*
 * target = target op operand, over rows of elements. It uses plain loads and stores: the host lets
 * one accumulate at a time reach a target, which makes every op on every type atomic.
 */
#ifndef GPUCOLL_KERNELS_ACCUMULATE_CUH
#define GPUCOLL_KERNELS_ACCUMULATE_CUH

#include "kernels/buffer.cuh"
#include "kernels/combine.cuh"
#include "kernels/repack.cuh"

namespace gpucoll
{

GPUCOLL_INLINE void compare_and_swap(const gpucoll_accumulate_arguments_t &arguments)
{
    const gpucoll_update_t &update = arguments.updates[0];
    const uint32_t bytes = data_bytes(update.bytes, 0);
    const Vector found = load_buffer(update.target, bytes);

    if ((found.word[0] | uint64_t{found.word[1]} << 32) == arguments.expected[0] &&
        (found.word[2] | uint64_t{found.word[3]} << 32) == arguments.expected[1]) {
        store_buffer(update.target, bytes, load_buffer(update.operand, bytes));
    }
}

/* A unit is up to a vector of one row. */
GPUCOLL_INLINE void combine_rows(const gpucoll_update_t &update, gpucoll_reduction_t reduction)
{
    constexpr uint64_t threads = GPUCOLL_ACCUMULATE_THREADS;
    constexpr uint64_t tile = GPUCOLL_UNITS_IN_FLIGHT * threads;
    const uint64_t units_in_row = (update.bytes + GPUCOLL_VECTOR_BYTES - 1) / GPUCOLL_VECTOR_BYTES;
    const uint64_t units = units_in_row * update.rows;

    for (uint64_t first = (block_index() - update.first_block) * tile + thread_index();
         first < units; first += update.blocks * tile) {
        Vector found[GPUCOLL_UNITS_IN_FLIGHT] = {};
        Vector operands[GPUCOLL_UNITS_IN_FLIGHT] = {};
        uint64_t targets[GPUCOLL_UNITS_IN_FLIGHT] = {};
        uint32_t bytes[GPUCOLL_UNITS_IN_FLIGHT] = {};

        GPUCOLL_UNROLL
        for (uint32_t i = 0; i < GPUCOLL_UNITS_IN_FLIGHT; i++) {
            uint64_t unit = first + i * threads;

            if (unit < units) {
                const uint64_t row = update.rows > 1 ? divide(unit, units_in_row) : 0;
                const uint64_t at = unit * GPUCOLL_VECTOR_BYTES;

                bytes[i] = data_bytes(update.bytes - at, reduction.padding);
                targets[i] = update.target + row * update.target_pitch + at;
                found[i] = load_buffer(targets[i], bytes[i]);
                operands[i] =
                    load_buffer(update.operand + row * update.operand_pitch + at, bytes[i]);
            }
        }
        combine(reduction, found, operands);
        GPUCOLL_UNROLL
        for (uint32_t i = 0; i < GPUCOLL_UNITS_IN_FLIGHT; i++) {
            if (bytes[i] != 0) {
                store_buffer(targets[i], bytes[i], found[i]);
            }
        }
    }
}

GPUCOLL_ENTRY(gpucoll_accumulate, gpucoll_accumulate_arguments_t, GPUCOLL_ACCUMULATE_THREADS, 2)
{
    uint32_t mine = arguments.update_count - 1;

    while (arguments.updates[mine].first_block > block_index()) {
        mine--;
    }
    if (!arguments.swaps) {
        combine_rows(arguments.updates[mine], arguments.reduction);
    } else if (thread_index() == 0) {
        compare_and_swap(arguments);
    }
}

} // namespace gpucoll

#endif

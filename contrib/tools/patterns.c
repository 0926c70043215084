#include "contrib/tools/patterns.h"

#include <sys/param.h>

const char *const pattern_names[GPUCOLL_REDUCE_LOCAL] = {
    [GPUCOLL_BROADCAST] = "bcast",     [GPUCOLL_GATHER] = "gather",
    [GPUCOLL_SCATTER] = "scatter",     [GPUCOLL_ALLGATHER] = "allgather",
    [GPUCOLL_ALLTOALL] = "alltoall",   [GPUCOLL_REDUCE] = "reduce",
    [GPUCOLL_ALLREDUCE] = "allreduce", [GPUCOLL_REDUCE_SCATTER] = "reduce_scatter",
    [GPUCOLL_SCAN] = "scan",           [GPUCOLL_EXSCAN] = "exscan"};

uint32_t pattern_blocks(gpucoll_pattern_t pattern, int size, int rank, gpucoll_space_t side)
{
    const uint32_t all = (uint32_t)size;
    const uint32_t root = rank == 0;
    const uint32_t blocks[GPUCOLL_REDUCE_LOCAL][GPUCOLL_SIDES] = {
        [GPUCOLL_BROADCAST] = {root, !root},
        [GPUCOLL_GATHER] = {1, root * all},
        [GPUCOLL_SCATTER] = {root * all, 1},
        [GPUCOLL_ALLGATHER] = {1, all},
        [GPUCOLL_ALLTOALL] = {all, all},
        [GPUCOLL_REDUCE] = {1, root},
        [GPUCOLL_ALLREDUCE] = {1, 1},
        [GPUCOLL_REDUCE_SCATTER] = {all, 1},
        [GPUCOLL_SCAN] = {1, 1},
        [GPUCOLL_EXSCAN] = {1, !root}};

    return blocks[pattern][side];
}

uint64_t pattern_block_bytes(gpucoll_pattern_t pattern, int size, uint64_t bytes)
{
    const uint32_t blocks = MAX(pattern_blocks(pattern, size, 0, GPUCOLL_INPUT),
                                pattern_blocks(pattern, size, 0, GPUCOLL_OUTPUT));

    return MAX(1, bytes / sizeof(float) / MAX(1, blocks)) * sizeof(float);
}

/* The collectives that the tools know by name, with blocks of one size and rank 0 as the root. */
#ifndef TOOLS_PATTERNS_H
#define TOOLS_PATTERNS_H

#include "opal/mca/common/gpucoll/plan/plan.h"

extern const char *const pattern_names[GPUCOLL_REDUCE_LOCAL]; /* NULL for those left out */

uint32_t pattern_blocks(gpucoll_pattern_t pattern, int size, int rank, gpucoll_space_t side);

/* The length of a block, if the longest buffer has `bytes`: a whole number of floats. */
uint64_t pattern_block_bytes(gpucoll_pattern_t pattern, int size, uint64_t bytes);

#endif

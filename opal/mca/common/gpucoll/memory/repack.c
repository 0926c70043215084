#include "opal/mca/common/gpucoll/memory/repack.h"

#include <string.h>
#include <sys/param.h>

_Static_assert(sizeof(gpucoll_repack_arguments_t) <= 4096, "they fit in a launch");

enum { BLOCKS_ON_AN_SM = 4, UNITS_FOR_A_BLOCK = 4 * GPUCOLL_REPACK_THREADS };

gpucoll_strided_t gpucoll_block_strided(const gpucoll_block_t *block)
{
    const gpucoll_layout_t *layout = block->layout;
    gpucoll_strided_t strided = {.address = block->address, .strides = layout->strides};
    gpucoll_strides_t *strides = &strided.strides;

    strided.address += strides->run_count == 0 ? (uint64_t)layout->runs[0].offset : 0;
    if (block->bytes > layout->size) {
        const unsigned bits = strides->unit | (unsigned)layout->extent;
        strides->unit = (uint8_t)(bits & -bits);
    } else if (strides->levels > 0) {
        strides->levels--; /* a single element's top level never wraps */
    }
    if (strides->run_count == 0 && strides->levels == 0 &&
        (block->bytes == strides->piece_bytes ||
         strides->pitches[0] == (int64_t)strides->piece_bytes)) {
        *strides = (gpucoll_strides_t){0};
    }
    return strided;
}

static uint64_t alignment_bits(const gpucoll_strided_t *side)
{
    return side->address | side->start | side->strides.unit;
}

/* Returns the index of its walk. A contiguous end has none, and its address takes the start. */
static uint8_t add_walk(gpucoll_repack_batch_t *batch, gpucoll_strided_t *side)
{
    const gpucoll_walk_t walk = {side->start, side->table, side->strides};
    gpucoll_walk_t *walks = batch->arguments.walks;
    uint8_t index = 0;

    if (side->strides.piece_bytes == 0) {
        side->address += side->start;
        return GPUCOLL_CONTIGUOUS;
    }
    while (index < batch->walk_count && memcmp(&walks[index], &walk, sizeof walk) != 0) {
        index++;
    }
    if (index == batch->walk_count) {
        walks[batch->walk_count++] = walk;
    }
    return index;
}

void gpucoll_repacks_add(gpucoll_repack_batch_t *batch, gpucoll_strided_t from,
                         gpucoll_strided_t to, uint64_t bytes)
{
    const uint64_t bits =
        alignment_bits(&from) | alignment_bits(&to) | bytes | GPUCOLL_VECTOR_BYTES;
    const uint8_t unit = (uint8_t)(bits & -bits);
    const uint8_t from_walk = add_walk(batch, &from);
    const uint8_t to_walk = add_walk(batch, &to);

    batch->arguments.repacks[batch->count++] = (gpucoll_repack_t){.from = from.address,
                                                                  .to = to.address,
                                                                  .bytes = bytes,
                                                                  .from_walk = from_walk,
                                                                  .to_walk = to_walk,
                                                                  .unit = unit == 2 ? 1 : unit};
}

/* Blocks are shared out by the number of units. */
unsigned gpucoll_repacks_seal(gpucoll_repack_batch_t *batch, uint64_t sms)
{
    gpucoll_repack_arguments_t *arguments = &batch->arguments;
    const uint64_t available = MIN(BLOCKS_ON_AN_SM * sms, GPUCOLL_MAX_BLOCKS);
    uint64_t all_units = 0;
    uint64_t blocks = 0;

    for (uint32_t i = 0; i < batch->count; i++) {
        all_units += arguments->repacks[i].bytes / arguments->repacks[i].unit;
    }
    for (uint32_t i = 0; i < batch->count; i++) {
        gpucoll_repack_t *repack = &arguments->repacks[i];
        const uint64_t units = repack->bytes / repack->unit;
        const uint64_t share = MIN(available * units / all_units,
                                   GPUCOLL_MAX_BLOCKS - blocks - (batch->count - 1 - i));

        repack->first_block = (uint16_t)blocks;
        repack->blocks = (uint16_t)MAX(1, MIN(share, howmany(units, UNITS_FOR_A_BLOCK)));
        memset(&arguments->repack_of_block[blocks], (int)i, repack->blocks);
        blocks += repack->blocks;
    }
    batch->count = batch->walk_count = 0;
    return (unsigned)MAX(blocks, 1);
}

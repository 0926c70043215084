#include "opal/mca/common/gpucoll/plan/fused.h"

#include <string.h>

#include "opal/mca/common/gpucoll/plan/algorithm.h"

enum {
    BLOCKS_ON_AN_SM = 2,
    /* Of channels and local ranks. These bound the scratch buffer. */
    MOST_PAIRS = 512,
    MOST_PAIRS_WITH_PACKETS = 256,
    SCRATCH_SLOT_BYTES = 16 << 20,
    /* If the ranks of a GPU use no more than this together, it stays in the cache. */
    CACHED_SLOT_BYTES = 16 << 20,
    LONGEST_CHUNK = 32 << 10,
    SHORTEST_CHUNK = 4 << 10, /* a vector for each thread */
    ROW_BYTES = GPUCOLL_FUSED_PACKETS * GPUCOLL_VECTOR_BYTES,
    /* Past these, flags cost more than the meetings that they save. */
    MOST_PACKET_BYTES_FOR_A_RANK = 512 << 10,
    MOST_PACKET_BYTES_IN_TWO_PHASES = 2 << 20, /* for all ranks, in each */
};

static uint32_t power_of_two_within(uint64_t most)
{
    return 1U << (63 - __builtin_clzll(MAX(most, 1)));
}

/* Blocks that wait for each other must all be resident. */
gpucoll_fused_scratch_t gpucoll_fused_scratch_for(int local_ranks, int sms, int sharers,
                                                  int most_channels)
{
    const int fitting = MIN(BLOCKS_ON_AN_SM * sms / sharers, MOST_PAIRS / local_ranks);
    const int allowed = most_channels > 0 ? most_channels : GPUCOLL_FUSED_CHANNELS;
    const uint32_t channels =
        power_of_two_within((uint64_t)MIN(fitting, MIN(allowed, GPUCOLL_FUSED_CHANNELS)));
    const uint64_t slots = UINT64_C(2) * GPUCOLL_FUSED_PHASES * channels * (uint64_t)local_ranks;

    return (gpucoll_fused_scratch_t){
        (uint32_t)local_ranks, channels,
        MIN(channels, MOST_PAIRS_WITH_PACKETS / (uint32_t)local_ranks),
        MAX(SHORTEST_CHUNK, MIN(LONGEST_CHUNK, power_of_two_within(SCRATCH_SLOT_BYTES / slots))),
        (uint32_t)sharers};
}

static gpucoll_rank_range_t all_of(gpucoll_fused_scratch_t scratch)
{
    return (gpucoll_rank_range_t){0, (uint8_t)scratch.local_ranks};
}

static bool suits_packets(gpucoll_fused_scratch_t scratch, const gpucoll_fused_t *fused)
{
    const uint64_t for_a_rank = fused->part_bytes * scratch.local_ranks;

    return fused->rows == 1 && fused->part_bytes <= (uint64_t)scratch.packet_channels * ROW_BYTES &&
           for_a_rank <= MOST_PACKET_BYTES_FOR_A_RANK &&
           (fused->destinations.count == 0 ||
            for_a_rank * scratch.local_ranks <= MOST_PACKET_BYTES_IN_TWO_PHASES);
}

/* Pulling saves stores, but it adds the latency of a load from a peer, and of a last meeting. */
static bool is_worth_pulling(gpucoll_fused_scratch_t scratch, uint64_t part_bytes, int receivers)
{
    return receivers > 1 && part_bytes > (uint64_t)scratch.channels * SHORTEST_CHUNK;
}

static gpucoll_fused_t whole_parts(gpucoll_rank_range_t sources, gpucoll_rank_range_t reducers,
                                   uint64_t bytes)
{
    return (gpucoll_fused_t){.sources = sources,
                             .reducers = reducers,
                             .skipped_rank = GPUCOLL_FUSED_NOBODY,
                             .part_bytes = bytes,
                             .total_bytes = UINT64_MAX,
                             .rows = 1};
}

gpucoll_fused_t gpucoll_fused_collecting(gpucoll_fused_scratch_t scratch, gpucoll_slices_t slices)
{
    gpucoll_fused_t fused = whole_parts(
        all_of(scratch), (gpucoll_rank_range_t){0, (uint8_t)slices.count}, slices.slice_bytes);

    fused.total_bytes = slices.bytes;
    fused.input_stride = fused.part_bytes;
    return fused;
}

gpucoll_fused_t gpucoll_fused_spreading(gpucoll_rank_range_t to, gpucoll_slices_t slices)
{
    gpucoll_fused_t fused =
        whole_parts((gpucoll_rank_range_t){0, (uint8_t)slices.count}, to, slices.slice_bytes);

    fused.lays_out = true;
    fused.pulls = to.count > 1;
    fused.total_bytes = slices.bytes;
    fused.output_stride = fused.part_bytes;
    return fused;
}

static gpucoll_fused_t in_one_phase(gpucoll_fused_scratch_t scratch, gpucoll_pattern_t pattern,
                                    int root, uint64_t bytes)
{
    const gpucoll_rank_range_t only_root = {(uint8_t)root, 1};
    const bool from_root = pattern == GPUCOLL_BROADCAST || pattern == GPUCOLL_SCATTER;
    const bool to_root = pattern == GPUCOLL_REDUCE || pattern == GPUCOLL_GATHER;
    const bool has_part_for_each = pattern == GPUCOLL_ALLTOALL || pattern == GPUCOLL_SCATTER ||
                                   pattern == GPUCOLL_REDUCE_SCATTER;
    gpucoll_fused_t fused = whole_parts(from_root ? only_root : all_of(scratch),
                                        to_root ? only_root : all_of(scratch), bytes);

    fused.lays_out = !gpucoll_pattern_reduces(pattern);
    fused.pulls = fused.lays_out && !has_part_for_each &&
                  (from_root || is_worth_pulling(scratch, bytes, fused.reducers.count));
    fused.skipped_rank = pattern == GPUCOLL_BROADCAST ? (uint8_t)root : fused.skipped_rank;
    fused.input_stride = has_part_for_each ? bytes : 0;
    fused.output_stride = fused.lays_out ? bytes : 0;
    return fused;
}

/* A long call of one block is cut into slices, so that a link carries each byte once a phase. */
gpucoll_fused_t gpucoll_fused_plan(gpucoll_fused_scratch_t scratch, gpucoll_pattern_t pattern,
                                   int root, uint64_t bytes)
{
    const gpucoll_fused_t whole = in_one_phase(scratch, pattern, root, bytes);

    if (!gpucoll_pattern_has_one_block(pattern) || suits_packets(scratch, &whole) ||
        (pattern == GPUCOLL_BROADCAST &&
         (scratch.local_ranks <= 2 || gpucoll_fused_is_on_one_gpu(scratch)))) {
        return whole;
    }
    const uint64_t slice_bytes = gpucoll_slice_bytes(bytes, scratch.local_ranks);
    gpucoll_fused_t sliced = gpucoll_fused_collecting(
        scratch, (gpucoll_slices_t){(int)scratch.local_ranks, slice_bytes, bytes});

    sliced.sources = whole.sources;
    sliced.destinations = whole.reducers;
    sliced.destinations.count -= pattern == GPUCOLL_BROADCAST;
    sliced.skipped_rank = whole.skipped_rank;
    sliced.pulls = is_worth_pulling(scratch, slice_bytes, sliced.destinations.count);
    sliced.output_stride = sliced.part_bytes;
    return sliced;
}

/* A slot has `room`, and in each round a rank fills so many on average. */
static gpucoll_fused_cut_t cut_in_chunks(gpucoll_fused_scratch_t scratch, uint64_t bytes,
                                         uint64_t rows, uint32_t room, uint32_t filled)
{
    const uint64_t even = roundup(howmany(bytes * rows, scratch.channels), SHORTEST_CHUNK);
    const uint32_t cached = CACHED_SLOT_BYTES / (2 * scratch.channels * scratch.sharers * filled);
    const uint32_t longest = MIN(room, MAX(SHORTEST_CHUNK, MIN(LONGEST_CHUNK, cached)));
    const uint32_t chunk_bytes = (uint32_t)MIN(even, power_of_two_within(longest));
    const uint32_t in_a_row = (uint32_t)howmany(bytes, chunk_bytes);
    const uint32_t chunks = in_a_row * (uint32_t)rows;

    return (gpucoll_fused_cut_t){MIN(chunks, scratch.channels), chunk_bytes, in_a_row, chunks,
                                 rows == 1 ? UINT32_MAX : 0};
}

gpucoll_fused_cut_t gpucoll_fused_cut_list(gpucoll_fused_scratch_t scratch, uint64_t bytes,
                                           uint32_t slots)
{
    return cut_in_chunks(scratch, bytes, 1, gpucoll_fused_turn_bytes(scratch) / slots, slots);
}

gpucoll_fused_cut_t gpucoll_fused_cut(gpucoll_fused_scratch_t scratch, const gpucoll_fused_t *fused)
{
    const uint64_t bytes = MIN(fused->part_bytes, fused->total_bytes);

    if (suits_packets(scratch, fused)) {
        return (gpucoll_fused_cut_t){.blocks = (uint32_t)howmany(bytes, ROW_BYTES)};
    }
    gpucoll_fused_cut_t cut =
        gpucoll_fused_pulls_input(fused)
            ? cut_in_chunks(scratch, bytes, fused->rows, gpucoll_fused_turn_bytes(scratch), 1)
            : cut_in_chunks(
                  scratch, bytes, fused->rows, scratch.slot_bytes,
                  howmany(fused->sources.count * fused->reducers.count, scratch.local_ranks));

    gpucoll_fused_note_length(&cut, fused->part_bytes);
    if (fused->total_bytes < UINT64_MAX) {
        gpucoll_fused_note_length(&cut, fused->total_bytes % fused->part_bytes);
    }
    return cut;
}

void gpucoll_fused_note_length(gpucoll_fused_cut_t *cut, uint64_t bytes)
{
    if (bytes % GPUCOLL_VECTOR_BYTES != 0) {
        cut->whole_chunks = MIN(cut->whole_chunks, (uint32_t)(bytes / cut->chunk_bytes));
    }
}

void gpucoll_fused_note_alignment(gpucoll_fused_arguments_t *arguments, uint64_t addresses)
{
    const gpucoll_fused_t *fused = &arguments->fused;
    const uint64_t bits = addresses | fused->input_stride | fused->output_stride |
                          fused->input_pitch | fused->output_pitch | GPUCOLL_VECTOR_BYTES;

    arguments->unit = arguments->reduction.padding == 0 ? (uint8_t)(bits & -bits) : 1;
    if (arguments->unit < GPUCOLL_VECTOR_BYTES) {
        arguments->cut.whole_chunks = 0;
    }
}

uint32_t gpucoll_fused_layout(gpucoll_fused_layouts_t *layouts, const gpucoll_strides_t *strides)
{
    uint32_t i = 0;

    while (i < layouts->count && memcmp(&layouts->strides[i], strides, sizeof *strides) != 0) {
        i++;
    }
    if (i == layouts->count && i < GPUCOLL_FUSED_LAYOUTS) {
        layouts->strides[layouts->count++] = *strides;
    }
    return i;
}

static bool in_range(gpucoll_rank_range_t local_ranks, int local_rank)
{
    return local_rank >= local_ranks.first && local_rank < local_ranks.first + local_ranks.count;
}

uint64_t gpucoll_fused_reach(const gpucoll_fused_t *fused, int local_rank, gpucoll_space_t side)
{
    const bool is_input = side == GPUCOLL_INPUT;
    const uint64_t before =
        fused->lays_out ? (local_rank - fused->sources.first) * fused->part_bytes : 0;
    const uint64_t row =
        (fused->reducers.count - 1) * (is_input ? fused->input_stride : fused->output_stride) +
        fused->part_bytes;
    const bool reached = is_input ? in_range(fused->sources, local_rank)
                                  : local_rank != fused->skipped_rank &&
                                        in_range(fused->destinations,
                                                 local_rank - (local_rank > fused->skipped_rank));

    if (!reached || before >= fused->total_bytes) {
        return 0;
    }
    return (fused->rows - 1) * (is_input ? fused->input_pitch : fused->output_pitch) +
           MIN(row, fused->total_bytes - before);
}

/* What the host passes to each kernel. Addresses are the launching GPU's. */
#ifndef GPUCOLL_KERNELS_ARGUMENTS_H
#define GPUCOLL_KERNELS_ARGUMENTS_H

#include <stdint.h>

#include "kernels/accumulate.h"
#include "kernels/arena.h"
#include "kernels/fused.h"
#include "kernels/multimem.h"
#include "kernels/program.h"
#include "kernels/reduction.h"
#include "kernels/scratch.h"
#include "kernels/signals.h"
#include "kernels/strides.h"

/* X(name, entry point, argument type, threads in a block) */
#define GPUCOLL_KERNELS(X)                                                                         \
    X(MOVE, gpucoll_move, gpucoll_move_arguments_t, 512)                                           \
    X(SHORT_MOVE, gpucoll_short_move, gpucoll_short_move_arguments_t, 256)                         \
    X(REPACK, gpucoll_repack, gpucoll_repack_arguments_t, 256)                                     \
    X(SHORT_REPACK, gpucoll_short_repack, gpucoll_short_repack_arguments_t,                        \
      GPUCOLL_REPACK_THREADS)                                                                      \
    X(COPY_LIST, gpucoll_copy_list, gpucoll_copy_list_arguments_t, 128)                            \
    X(ACCUMULATE, gpucoll_accumulate, gpucoll_accumulate_arguments_t, 256)                         \
    X(STEPS_LL, gpucoll_steps_ll, gpucoll_steps_arguments_t, 512)                                  \
    X(STEPS_SIMPLE, gpucoll_steps_simple, gpucoll_steps_arguments_t, 512)                          \
    X(STEPS_LL128, gpucoll_steps_ll128, gpucoll_steps_arguments_t, 512)                            \
    X(LINE_TEST, gpucoll_line_test, gpucoll_line_test_arguments_t, 512)                            \
    X(MULTICAST, gpucoll_multicast, gpucoll_multicast_arguments_t, 512)                            \
    X(SIGNAL, gpucoll_signal, gpucoll_signal_arguments_t, 1)                                       \
    X(AWAIT, gpucoll_await, gpucoll_await_arguments_t, GPUCOLL_MAX_AWAITED)                        \
    X(FUSED, gpucoll_fused, gpucoll_fused_arguments_t, 256)                                        \
    X(SHORT_FUSED, gpucoll_short_fused, gpucoll_fused_arguments_t, 256)                            \
    X(PAUSING_FUSED, gpucoll_pausing_fused, gpucoll_fused_arguments_t, GPUCOLL_FUSED_THREADS)      \
    X(PAUSING_SHORT_FUSED, gpucoll_pausing_short_fused, gpucoll_fused_arguments_t,                 \
      GPUCOLL_SHORT_FUSED_THREADS)                                                                 \
    X(FUSED_LIST, gpucoll_fused_list, gpucoll_fused_list_arguments_t, GPUCOLL_FUSED_THREADS)       \
    X(FUSED_STRIDED, gpucoll_fused_strided, gpucoll_fused_strided_arguments_t,                     \
      GPUCOLL_FUSED_THREADS)                                                                       \
    X(TRIGGER, gpucoll_trigger, gpucoll_trigger_arguments_t, 128)

typedef enum gpucoll_kernel {
#define GPUCOLL_KERNEL_ENUMERATOR(name, entry, arguments, threads) GPUCOLL_KERNEL_##name,
    GPUCOLL_KERNELS(GPUCOLL_KERNEL_ENUMERATOR)
#undef GPUCOLL_KERNEL_ENUMERATOR
        GPUCOLL_KERNEL_COUNT
} gpucoll_kernel_t;

enum {
#define GPUCOLL_KERNEL_THREADS(name, entry, arguments, threads)                                    \
    GPUCOLL_##name##_THREADS = (threads),
    GPUCOLL_KERNELS(GPUCOLL_KERNEL_THREADS)
#undef GPUCOLL_KERNEL_THREADS
};

typedef enum gpucoll_outcome {
    GPUCOLL_OUTCOME_RUNNING,
    GPUCOLL_OUTCOME_DONE,
    GPUCOLL_OUTCOME_PAUSED, /* a block stopped waiting: resume it */
} gpucoll_outcome_t;

enum {
    GPUCOLL_MAX_BLOCKS = 512,
    /* So few blocks each deal with the host, which saves fences. More would queue up. */
    GPUCOLL_MAX_REPORTS = 16,
};

typedef struct gpucoll_report_line {
    uint32_t outcome;
    uint64_t gate; /* the host raises it once every rank's buffers are ready */
    uint64_t unused[6];
} gpucoll_report_line_t;

/* In pinned host memory. */
typedef struct gpucoll_mailbox {
    gpucoll_report_line_t reports[GPUCOLL_MAX_REPORTS];
    uint32_t abort; /* the host sets it to end every wait */
    uint32_t torn;  /* the line test sets it */
} gpucoll_mailbox_t;

/* In device memory, zeroed once, and used by one launch at a time. */
typedef struct gpucoll_control {
    uint64_t departures;                 /* blocks that left; in the high half, those paused */
    uint64_t gate;                       /* twice the mailbox's, and 1 if it opened */
    uint64_t broken;                     /* an enqueued call has failed */
    uint64_t tickets;                    /* drawn by the blocks of long moves; it only rises */
    uint64_t places[GPUCOLL_MAX_BLOCKS]; /* where each block goes on after a pause */
} gpucoll_control_t;

typedef enum gpucoll_start {
    GPUCOLL_START_FRESH,
    GPUCOLL_START_GATED, /* moves, launched before all ranks are known to be ready */
    GPUCOLL_START_RESUMED,
} gpucoll_start_t;

typedef struct gpucoll_frame {
    uint64_t control;
    uint64_t mailbox;
    uint64_t sequence; /* above scratch's flags and counters; if gated, the gate's value */
    uint32_t flag_mask;
    uint32_t budget_ns; /* for one wait; 0 waits until aborted */
    uint8_t start;      /* gpucoll_start_t */
    bool reports;       /* the host waits for its outcome */
} gpucoll_frame_t;

/* It has the strands from its first to the next move's, and they take its pieces in turn. */
typedef struct gpucoll_bound_move {
    uint64_t bytes;
    uint16_t first_strand;
    uint16_t first_address; /* sources, then destinations */
    uint8_t source_count;
    uint8_t destination_count;
    bool prefixes; /* destination i gets the reduction of sources 0 to i, and may be source i + 1 */
    bool aligned;  /* whole vectors can be loaded and stored at every address */
} gpucoll_bound_move_t;

enum { GPUCOLL_MAX_MOVES = 64, GPUCOLL_MAX_ADDRESSES = 2 * GPUCOLL_MAX_FAN };

/* A thread keeps so many in flight: with few sources, it takes several rows at once. */
enum { GPUCOLL_LOADS_IN_FLIGHT = 8 };

/* Turn t is the next piece of strand t % strands. */
typedef struct gpucoll_move_arguments {
    gpucoll_frame_t frame;
    uint64_t first_ticket; /* above all that earlier launches drew */
    uint32_t turns;
    uint16_t strands;
    uint16_t rows_in_a_turn;
    gpucoll_reduction_t reduction;
    uint16_t move_count;
    bool sums_in_floats; /* of halves, which are then rounded once */
    gpucoll_bound_move_t moves[GPUCOLL_MAX_MOVES];
    uint64_t addresses[GPUCOLL_MAX_ADDRESSES];
} gpucoll_move_arguments_t;

enum { GPUCOLL_SHORT_FAN = 8, GPUCOLL_SHORT_MOVES = 16, GPUCOLL_SHORT_ADDRESSES = 32 };

/* Moves of whole words, all with the same fan. Each has 2^thread_bits threads, one a vector. */
typedef struct gpucoll_short_move_arguments {
    gpucoll_frame_t frame;
    gpucoll_reduction_t reduction;
    uint8_t source_count;
    uint8_t destination_count;
    uint8_t thread_bits;
    bool aligned;
    uint64_t addresses[GPUCOLL_SHORT_ADDRESSES];
    uint32_t bytes[GPUCOLL_SHORT_MOVES]; /* 0 past the last move */
} gpucoll_short_move_arguments_t;

/* As many as fit in a launch's 4 KiB of arguments. Repacks that walk alike share a walk. */
enum { GPUCOLL_MAX_REPACKS = 48, GPUCOLL_MAX_WALKS = 24, GPUCOLL_CONTIGUOUS = GPUCOLL_MAX_WALKS };

/* How one end of a repack lies, if it is not contiguous. */
typedef struct gpucoll_walk {
    uint64_t start; /* in its packed data */
    uint64_t table;
    gpucoll_strides_t strides;
} gpucoll_walk_t;

typedef struct gpucoll_repack {
    uint64_t from;
    uint64_t to;
    uint64_t bytes;
    uint16_t first_block;
    uint16_t blocks;
    uint8_t from_walk; /* an index, or GPUCOLL_CONTIGUOUS */
    uint8_t to_walk;
    uint8_t unit;
} gpucoll_repack_t;

typedef struct gpucoll_repack_arguments {
    gpucoll_frame_t frame;
    uint64_t mark_address; /* if any, the last block stores the mark there */
    uint64_t mark;
    uint8_t repack_of_block[GPUCOLL_MAX_BLOCKS];
    gpucoll_repack_t repacks[GPUCOLL_MAX_REPACKS];
    gpucoll_walk_t walks[GPUCOLL_MAX_WALKS];
} gpucoll_repack_arguments_t;

/* The same for a few. A launch copies all its arguments, and those above add 2 us to it. */
enum { GPUCOLL_SHORT_REPACKS = 4, GPUCOLL_SHORT_WALKS = 2 };

typedef struct gpucoll_short_repack_arguments {
    gpucoll_frame_t frame;
    uint64_t mark_address;
    uint64_t mark;
    gpucoll_repack_t repacks[GPUCOLL_SHORT_REPACKS];
    gpucoll_walk_t walks[GPUCOLL_SHORT_WALKS];
} gpucoll_short_repack_arguments_t;

/* As many as fit in a launch's 4 KiB of arguments. */
enum { GPUCOLL_LISTED_COPIES = 224, GPUCOLL_THREADS_FOR_A_COPY = 32 };

typedef struct gpucoll_copy_list_arguments {
    uint32_t count;
    uint16_t bytes[GPUCOLL_LISTED_COPIES];
    uint64_t to[GPUCOLL_LISTED_COPIES];
    uint64_t from[GPUCOLL_LISTED_COPIES];
} gpucoll_copy_list_arguments_t;

typedef struct gpucoll_steps_arguments {
    gpucoll_frame_t frame;
    uint64_t input;
    uint64_t output;
    uint64_t scratch;
    uint64_t from_scratch[GPUCOLL_MAX_ROUTES][GPUCOLL_MAX_LINKS];
    uint64_t to_scratch[GPUCOLL_MAX_ROUTES][GPUCOLL_MAX_LINKS];
    /* Offsets in a scratch buffer: of the slots that the kernel drains, and that it fills. */
    uint64_t incoming_slots;
    uint64_t outgoing_slots;
    bool proxied; /* the far end of every FIFO is the proxy */
    gpucoll_reduction_t reduction;
    gpucoll_program_t program;
} gpucoll_steps_arguments_t;

/* One end of a multicast move. */
typedef enum gpucoll_end {
    GPUCOLL_END_BUFFERS, /* on this GPU, at their addresses */
    GPUCOLL_END_BOUND,   /* a buffer on every GPU, at its multicast address */
    GPUCOLL_END_ARENA,
    GPUCOLL_END_EVERY_ARENA,
} gpucoll_end_t;

typedef struct gpucoll_multicast_phase {
    uint64_t bytes;
    uint16_t first_address; /* sources, then destinations; an arena takes the room of one */
    uint8_t source_count;
    uint8_t destination_count;
    uint8_t from; /* gpucoll_end_t */
    uint8_t to;
    uint8_t stripe; /* in the arena */
    uint8_t lag;    /* in turns */
} gpucoll_multicast_phase_t;

typedef struct gpucoll_multicast_arguments {
    gpucoll_frame_t frame;
    uint64_t arena; /* 0 if no phase uses one: then nothing waits */
    uint64_t every_arena;
    gpucoll_reduction_t reduction;
    uint32_t multimem; /* gpucoll_multimem_t */
    uint32_t gpu;
    uint32_t gpus;
    uint32_t stripes;
    uint32_t chunk_bytes;
    uint32_t turns;
    uint32_t phase_count;
    gpucoll_multicast_phase_t phases[GPUCOLL_MAX_MOVES];
    uint64_t addresses[2 * GPUCOLL_MAX_ADDRESSES];
} gpucoll_multicast_arguments_t;

/* The control block of fused kernels and proxy triggers, with all that they count. */
typedef struct gpucoll_fused_control {
    gpucoll_control_t control;
    gpucoll_fused_counts_t counts[GPUCOLL_FUSED_CHANNELS];
    uint64_t triggered;
    uint64_t in_windows; /* fused kernels that used them, by the first channel */
    /* Windows that the whole node has mapped: our own part's length, and where each rank's is. */
    uint64_t window_bytes[GPUCOLL_FUSED_WINDOWS];
    uint64_t windows[GPUCOLL_FUSED_WINDOWS][GPUCOLL_MAX_FAN];
} gpucoll_fused_control_t;

/* Likewise their mailbox. */
typedef struct gpucoll_fused_mailbox {
    gpucoll_mailbox_t mailbox;
    uint64_t mismatch; /* 1 + the channel * GPUCOLL_MAX_FAN + the local rank that differs */
    uint64_t triggered;
    uint64_t answered;
    gpucoll_proxy_op_t proxy_op;
    gpucoll_fused_stall_t stalls[GPUCOLL_FUSED_CHANNELS];
} gpucoll_fused_mailbox_t;

typedef struct gpucoll_fused_arguments {
    gpucoll_frame_t frame;
    gpucoll_call_label_t label;
    gpucoll_fused_t fused;
    gpucoll_fused_scratch_t scratch;
    gpucoll_fused_cut_t cut;
    uint32_t local_rank;
    gpucoll_reduction_t reduction;
    uint8_t unit; /* up to a vector's length: it divides every address, and is 1 with padding */
    bool sums_in_floats;
    uint64_t input;
    uint64_t output;
    uint64_t reached[2]; /* how much of each a window must hold, for peers to use it there */
    uint64_t scratch_buffers[GPUCOLL_MAX_FAN];
} gpucoll_fused_arguments_t;

/* Packed, since every launch copies all of them. Its slot is one chunk long. */
typedef struct gpucoll_listed_block {
    uint64_t address;
    uint64_t bytes : 44;
    uint64_t layout : 4; /* only for the strided kernel */
    uint64_t receiver : 8;
    uint64_t slot : 8;
} gpucoll_listed_block_t;

typedef struct gpucoll_fused_list_arguments {
    gpucoll_fused_arguments_t common; /* without parts or buffers */
    uint8_t send_count;
    uint8_t receive_count;
    uint8_t reduced_slots; /* if any: the first so many are reduced into the one block received */
    bool overwrites_input; /* that block lands on earlier chunks of those that are sent */
    gpucoll_listed_block_t sends[GPUCOLL_MAX_FAN];
    gpucoll_listed_block_t receives[GPUCOLL_MAX_FAN];
} gpucoll_fused_list_arguments_t;

/* The different ones of a rank's blocks: as many as fit in a launch's 4 KiB of arguments. */
enum { GPUCOLL_FUSED_LAYOUTS = 12 };

typedef struct gpucoll_fused_layouts {
    uint32_t count;
    gpucoll_strides_t strides[GPUCOLL_FUSED_LAYOUTS];
} gpucoll_fused_layouts_t;

typedef struct gpucoll_fused_strided_arguments {
    gpucoll_fused_list_arguments_t list; /* its `unit` divides every length and distance too */
    gpucoll_fused_layouts_t layouts;
    bool has_tables;
    uint64_t tables;
    uint32_t table_offsets[2 * GPUCOLL_MAX_FAN]; /* sends, then receives */
} gpucoll_fused_strided_arguments_t;

typedef struct gpucoll_trigger_arguments {
    gpucoll_frame_t frame;
    uint64_t words[sizeof(gpucoll_proxy_op_t) / sizeof(uint64_t)];
} gpucoll_trigger_arguments_t;

enum { GPUCOLL_LINE_TEST_ROUNDS = 32 };

typedef struct gpucoll_line_test_arguments {
    gpucoll_frame_t frame;
    uint32_t rank;
    uint32_t size;
    uint64_t scratch_buffers[GPUCOLL_MAX_FAN];
} gpucoll_line_test_arguments_t;

#endif

/* A graph freezes the values of stream writes and waits, so there kernels count the signals. */
#ifndef GPUCOLL_KERNELS_SIGNALS_CUH
#define GPUCOLL_KERNELS_SIGNALS_CUH

#include <stddef.h>

#include "kernels/arguments.h"
#include "kernels/device.cuh"

namespace gpucoll
{

GPUCOLL_INLINE uint64_t sent_address(uint64_t cells, uint32_t writer)
{
    return cells + offsetof(gpucoll_cells_t, sent) + writer * sizeof(uint64_t);
}

/* Loads of pinned memory do not overlap, so it takes the four counts in two. */
GPUCOLL_INLINE uint64_t signals_sent(uint64_t cells)
{
    uint64_t sum = 0;

    for (uint32_t writer = 0; writer < GPUCOLL_WRITERS; writer += 2) {
        uint64_t first;
        uint64_t second;

        load_flagged(sent_address(cells, writer), first, second);
        sum += first + second;
    }
    return sum;
}

GPUCOLL_INLINE bool signals_reach(uint64_t cells, uint64_t goal)
{
    return static_cast<int64_t>(signals_sent(cells) - goal) >= 0;
}

/* Whether to go on waiting. A long wait tells the watchdog of itself. */
GPUCOLL_INLINE bool signal_may_come(uint64_t alerts, uint64_t cells, uint32_t rank, uint64_t goal,
                                    uint64_t waited_ms)
{
    const uint64_t withheld = load_long(cells + offsetof(gpucoll_cells_t, withheld));

    if (withheld != 0 && static_cast<int64_t>(goal - withheld) >= 0) {
        store_long(alerts + offsetof(gpucoll_window_alerts_t, fault),
                   GPUCOLL_NOTE(GPUCOLL_FAULT_WITHHELD, rank, UINT64_C(0)));
        return false;
    }
    if (waited_ms >= GPUCOLL_STALL_MS) {
        store_long(alerts + offsetof(gpucoll_window_alerts_t, stall),
                   GPUCOLL_NOTE(GPUCOLL_STALL_SIGNAL, rank, waited_ms));
    }
    return load_long(alerts + offsetof(gpucoll_window_alerts_t, aborted)) == 0;
}

GPUCOLL_ENTRY(gpucoll_signal, gpucoll_signal_arguments_t, GPUCOLL_SIGNAL_THREADS, 1)
{
    const uint64_t withheld = arguments.cells + offsetof(gpucoll_cells_t, withheld);

    if (load_long(arguments.failed) == 0) {
        add_to_counter(sent_address(arguments.cells, GPUCOLL_WRITER_KERNEL), 1);
    } else if (load_long(withheld) == 0) {
        store_long(withheld, signals_sent(arguments.cells) + 1);
    }
}

/* A thread for each origin. The kernel's end orders the stream's next work behind its loads. */
GPUCOLL_ENTRY(gpucoll_await, gpucoll_await_arguments_t, GPUCOLL_AWAIT_THREADS, 1)
{
    constexpr uint32_t passes_between_looks = 64;

    if (thread_index() >= arguments.count) {
        return;
    }
    const gpucoll_awaited_t awaited = arguments.awaited[thread_index()];
    const uint64_t cells = arguments.cells + awaited.rank * sizeof(gpucoll_cells_t);
    const uint64_t taken_by_host = load_long(cells + offsetof(gpucoll_cells_t, taken_by_host));
    const uint64_t goal =
        taken_by_host +
        add_to_counter(cells + offsetof(gpucoll_cells_t, taken_by_kernels), awaited.count);
    const uint64_t start = clock_ns();

    for (uint32_t pass = 1; !signals_reach(cells, goal); pass++) {
        if (pass % passes_between_looks == 0 &&
            !signal_may_come(arguments.alerts, cells, awaited.rank, goal,
                             (clock_ns() - start) / 1000000)) {
            return;
        }
        let_others_run();
    }
}

} // namespace gpucoll

#endif

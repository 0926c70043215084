/* What every kernel shares: bounded waits, the place saved at a pause, and telling the host. */
#ifndef GPUCOLL_KERNELS_FRAME_CUH
#define GPUCOLL_KERNELS_FRAME_CUH

#include <stddef.h>

#include "kernels/arguments.h"
#include "kernels/device.cuh"

namespace gpucoll
{

static_assert(sizeof(gpucoll_scratch_counters_t) <= GPUCOLL_SCRATCH_DATA_OFFSET,
              "counters overflow");

/* One wait. It runs out with the frame's budget, or when the host aborts. */
class SpinWait
{
  public:
    GPUCOLL_MEMBER bool lasts(const gpucoll_frame_t &frame)
    {
        let_others_run();
        if (++spins_ % spins_between_checks != 0) {
            return true;
        }
        const uint32_t now = static_cast<uint32_t>(clock_ns());
        if (spins_ == spins_between_checks) {
            start_ = now;
        }
        const uint32_t waited = now - start_;

        if (frame.budget_ns != 0 && waited >= frame.budget_ns) {
            return false;
        }
        if (static_cast<int32_t>(waited - next_look_ns_) < 0) {
            return true;
        }
        next_look_ns_ = waited + ns_between_looks;
        asked_ = true;
        return load_word(frame.mailbox + offsetof(gpucoll_mailbox_t, abort)) == 0;
    }

    /* Whether the wait has outlasted any that a peer which has arrived would cause. */
    GPUCOLL_MEMBER bool is_long() const
    {
        return next_look_ns_ != short_wait_ns;
    }

    /* True once for each time that it has asked the host. */
    GPUCOLL_MEMBER bool has_just_asked()
    {
        const bool asked = asked_;

        asked_ = false;
        return asked;
    }

  private:
    static constexpr uint32_t spins_between_checks = 64;
    /* Reads of one word of host memory take a microsecond each, in turn, so they are rare. */
    static constexpr uint32_t short_wait_ns = 200000;
    static constexpr uint32_t ns_between_looks = 4000000;
    uint32_t next_look_ns_ = short_wait_ns;
    uint32_t spins_ = 0;
    uint32_t start_ = 0;
    bool asked_ = false;
};

template <typename Condition>
GPUCOLL_INLINE bool await(const gpucoll_frame_t &frame, Condition holds)
{
    SpinWait wait;
    while (!holds()) {
        if (!wait.lasts(frame)) {
            return false;
        }
    }
    return true;
}

GPUCOLL_INLINE bool await_counter(const gpucoll_frame_t &frame, uint64_t address, uint64_t value)
{
    return await(frame, [=] { return acquire_counter(address) >= value; });
}

/* Enqueued kernels cannot be called back, so after one has failed the others do nothing. */
GPUCOLL_INLINE bool stream_is_broken(const gpucoll_frame_t &frame)
{
    return load_control(frame.control + offsetof(gpucoll_control_t, broken)) != 0;
}

GPUCOLL_INLINE void break_stream(const gpucoll_frame_t &frame)
{
    store_control(frame.control + offsetof(gpucoll_control_t, broken), 1);
}

GPUCOLL_INLINE uint64_t place_address(const gpucoll_frame_t &frame)
{
    return frame.control + offsetof(gpucoll_control_t, places) + block_index() * sizeof(uint64_t);
}

GPUCOLL_INLINE uint64_t report_line(const gpucoll_frame_t &frame, uint32_t line)
{
    return frame.mailbox + offsetof(gpucoll_mailbox_t, reports) +
           line * sizeof(gpucoll_report_line_t);
}

/* For one thread of each block. The last gets the sum of all amounts, and the others 0. */
GPUCOLL_INLINE uint64_t count_departures(const gpucoll_frame_t &frame, uint64_t amount)
{
    const uint64_t departures = frame.control + offsetof(gpucoll_control_t, departures);
    const uint64_t count = count_departure(departures, amount);

    if (static_cast<uint32_t>(count) != block_count()) {
        return 0;
    }
    store_control(departures, 0);
    return count;
}

/* All threads call it last, to tell the host. Of many blocks, the last to leave speaks for all. */
GPUCOLL_INLINE void depart(const gpucoll_frame_t &frame, bool finished)
{
    constexpr uint64_t one_paused = uint64_t{1} << 32;
    const bool many = block_count() > GPUCOLL_MAX_REPORTS;

    finished = block_agrees(finished);
    if (thread_index() != 0 || !frame.reports) {
        return;
    }
    if (many) {
        const uint64_t count = count_departures(frame, finished ? 1 : 1 + one_paused);

        if (count == 0) {
            return;
        }
        finished = count < one_paused;
    }
    publish_outcome(report_line(frame, many ? 0 : block_index()),
                    finished ? GPUCOLL_OUTCOME_DONE : GPUCOLL_OUTCOME_PAUSED);
}

/*
 * If a gate is slow to open, a peer's kernel is still running and needs the GPU more, so a block
 * watches one only briefly. A few blocks each have their own. Of many, the first decides for all:
 * any that passed without the others would draw all of a long move's tickets. GPUs start that
 * block first; otherwise the others run out of budget, and are resumed.
 */
GPUCOLL_INLINE bool await_gate(const gpucoll_frame_t &frame)
{
    /* A microsecond each. The others' wait for them must not grow long (SpinWait). */
    constexpr uint32_t most_looks = 64;
    const bool many = block_count() > GPUCOLL_MAX_REPORTS;
    const uint64_t passed_on = frame.control + offsetof(gpucoll_control_t, gate);
    const uint64_t closed = 2 * frame.sequence;
    const uint64_t gate = report_line(frame, block_index()) + offsetof(gpucoll_report_line_t, gate);
    uint64_t decision = 0;
    bool open = false;

    if (many && block_index() > 0) {
        await(frame, [&] { return (decision = acquire_control(passed_on)) >= closed; });
        return decision > closed;
    }
    for (uint32_t look = 0; look < most_looks && !open; look++) {
        open = acquire_counter(gate) >= frame.sequence;
        let_others_run();
    }
    if (many) {
        publish_control(passed_on, closed + (open ? 1 : 0));
    }
    return open;
}

/* Runs a block's moves once, behind the gate if there is one, and departs. */
template <typename Work>
GPUCOLL_INLINE void run_once(const gpucoll_frame_t &frame, Work work)
{
    bool due = true;

    if (frame.start != GPUCOLL_START_FRESH) {
        if (thread_index() == 0 && frame.start == GPUCOLL_START_GATED) {
            due = await_gate(frame);
            store_control(place_address(frame), due ? 1 : 0);
        } else if (thread_index() == 0) {
            due = load_control(place_address(frame)) == 0;
        }
        due = block_agrees(due);
    }
    if (due) {
        work();
    }
    depart(frame, due || frame.start == GPUCOLL_START_RESUMED);
}

} // namespace gpucoll

#endif

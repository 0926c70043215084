/*
 * The entry and exit barrier of a stage that runs with no host in the loop. One block: thread i
 * signals rank i and waits for it. Counting the barrier moves the sequence of later kernels on.
 */
#ifndef GPUCOLL_KERNELS_BARRIER_CUH
#define GPUCOLL_KERNELS_BARRIER_CUH

#include "kernels/frame.cuh"

namespace gpucoll
{

GPUCOLL_INLINE uint64_t arrival_address(uint64_t lane, uint32_t rank)
{
    return lane + offsetof(gpucoll_lane_counters_t, arrivals) + rank * sizeof(uint64_t);
}

GPUCOLL_ENTRY(gpucoll_barrier, gpucoll_barrier_arguments_t, GPUCOLL_BARRIER_THREADS, 1)
{
    const gpucoll_frame_t &frame = arguments.frame;
    const uint64_t passed = load_control(barriers_address(frame));
    const uint32_t peer = thread_index();
    bool met = true;

    if (peer < arguments.size) {
        const uint64_t mark = frame.sequence + passed;
        publish_counter(arrival_address(arguments.lanes[peer], arguments.rank), mark);
        met = await_counter(frame, arrival_address(arguments.lanes[arguments.rank], peer), mark);
    }
    if (block_agrees(met) && peer == 0) {
        store_control(barriers_address(frame), passed + 1);
    }
}

} // namespace gpucoll

#endif

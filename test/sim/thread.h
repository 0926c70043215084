/* What a simulated GPU thread can do. */
#ifndef GPUCOLL_SIM_THREAD_H
#define GPUCOLL_SIM_THREAD_H

#include <cstddef>
#include <cstdint>

namespace sim
{

/* Constructing one makes it known by name. Kernels take one argument, a struct. */
struct Kernel {
    Kernel(const char *name, size_t bytes, unsigned threads, void (*entry)(const void *)) noexcept;

    size_t argument_bytes;
    unsigned max_threads;
    void (*body)(const void *arguments);
};

unsigned thread_index();
unsigned block_index();
unsigned block_count();
bool block_barrier(bool vote);
void yield_in_spin();

/* Where the host finds a device address. Aborts on one out of bounds, or not aligned to `bytes`. */
void *translate(uint64_t address, size_t bytes);

} // namespace sim

#endif

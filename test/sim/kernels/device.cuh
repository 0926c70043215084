/* The second form of kernels/device.cuh, which documents it: the same operations on the CPU. */
#ifndef GPUCOLL_KERNELS_DEVICE_CUH
#define GPUCOLL_KERNELS_DEVICE_CUH

#include <chrono>
#include <cstdint>
#include <cstring>
#include <map>

#include "kernels/multimem.h"
#include "test/sim/thread.h"

#define GPUCOLL_INLINE static inline
#define GPUCOLL_MEMBER inline
#define GPUCOLL_OUTLINE static __attribute__((noinline))
#define GPUCOLL_UNROLL
#define GPUCOLL_NO_UNROLL
#define GPUCOLL_ENTRY(name, type, threads, blocks_on_an_sm)                                        \
    static void name(const type &arguments);                                                       \
    static const sim::Kernel name##_kernel(#name, sizeof(type), threads, [](const void *bytes) {   \
        name(*static_cast<const type *>(bytes));                                                   \
    });                                                                                            \
    static void name(const type &arguments)

namespace gpucoll
{

using sim::block_count;
using sim::block_index;
using sim::thread_index;
using sim::warp_agrees;

struct Vector {
    uint32_t word[4];
};

template <typename Value>
GPUCOLL_INLINE Value *reach(uint64_t address, size_t bytes = sizeof(Value))
{
    return static_cast<Value *>(sim::translate(address, bytes));
}

GPUCOLL_INLINE void block_barrier()
{
    sim::block_barrier(true);
}

GPUCOLL_INLINE bool block_agrees(bool vote)
{
    return sim::block_barrier(vote);
}

/* No kernel is launched early. */
GPUCOLL_INLINE void await_earlier_kernel() {}

GPUCOLL_INLINE void admit_next_kernel() {}

/* One host thread runs all fibers of a grid. */
template <typename Value>
GPUCOLL_INLINE Value &block_memory()
{
    thread_local std::map<unsigned, Value> values;
    return values[block_index()];
}

GPUCOLL_INLINE uint64_t clock_ns()
{
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

GPUCOLL_INLINE void let_others_run()
{
    sim::yield_in_spin();
}

GPUCOLL_INLINE Vector load_payload(uint64_t address)
{
    return *reach<Vector>(address);
}

GPUCOLL_INLINE void store_payload(uint64_t address, Vector v)
{
    *reach<Vector>(address) = v;
}

GPUCOLL_INLINE Vector load_streamed(uint64_t address)
{
    return load_payload(address);
}

GPUCOLL_INLINE void store_streamed(uint64_t address, Vector v)
{
    store_payload(address, v);
}

GPUCOLL_INLINE uint32_t load_word(uint64_t address)
{
    return __atomic_load_n(reach<uint32_t>(address), __ATOMIC_RELAXED);
}

GPUCOLL_INLINE void store_word(uint64_t address, uint32_t word)
{
    *reach<uint32_t>(address) = word;
}

GPUCOLL_INLINE uint64_t load_long(uint64_t address)
{
    return *reach<uint64_t>(address);
}

GPUCOLL_INLINE void store_long(uint64_t address, uint64_t value)
{
    *reach<uint64_t>(address) = value;
}

GPUCOLL_INLINE uint64_t load_table(uint64_t address)
{
    return load_long(address);
}

GPUCOLL_INLINE uint32_t load_byte(uint64_t address)
{
    return *reach<uint8_t>(address);
}

GPUCOLL_INLINE void store_byte(uint64_t address, uint32_t byte)
{
    *reach<uint8_t>(address) = static_cast<uint8_t>(byte);
}

GPUCOLL_INLINE void load_flagged(uint64_t address, uint64_t &first, uint64_t &second)
{
    const uint64_t *halves = reach<uint64_t>(address, sizeof(Vector));
    first = __atomic_load_n(&halves[0], __ATOMIC_RELAXED);
    second = __atomic_load_n(&halves[1], __ATOMIC_RELAXED);
}

GPUCOLL_INLINE void store_flagged(uint64_t address, uint64_t first, uint64_t second)
{
    auto *halves = reach<uint64_t>(address, sizeof(Vector));
    __atomic_store_n(&halves[0], first, __ATOMIC_RELAXED);
    __atomic_store_n(&halves[1], second, __ATOMIC_RELAXED);
}

/* A flag is loaded first and stored last, which is all that a whole line's arrival gives. */
GPUCOLL_INLINE Vector load_line(uint64_t address)
{
    const uint64_t *words = reach<uint64_t>(address, sizeof(Vector));
    const bool has_flag = thread_index() % 8 == 7;
    uint64_t halves[2] = {0, __atomic_load_n(&words[1], __ATOMIC_ACQUIRE)};
    Vector v;

    warp_agrees(true);
    halves[0] = __atomic_load_n(&words[0], __ATOMIC_RELAXED);
    halves[1] = has_flag ? halves[1] : __atomic_load_n(&words[1], __ATOMIC_RELAXED);
    memcpy(&v, halves, sizeof v);
    return v;
}

GPUCOLL_INLINE void store_line(uint64_t address, Vector v)
{
    auto *words = reach<uint64_t>(address, sizeof(Vector));
    uint64_t halves[2];

    memcpy(halves, &v, sizeof v);
    if ((thread_index() % 8 == 7) != sim::lines_tear()) {
        warp_agrees(true);
        sim::dawdle_if_lines_tear();
        __atomic_store_n(&words[0], halves[0], __ATOMIC_RELAXED);
        __atomic_store_n(&words[1], halves[1], __ATOMIC_RELEASE);
    } else {
        memcpy(words, halves, sizeof halves);
        warp_agrees(true);
    }
}

template <gpucoll_multimem_t reduction>
GPUCOLL_INLINE Vector reduce_everywhere(uint64_t address)
{
#define GPUCOLL_NAME(type, op, name, cut) name,
    static const char *const names[] = {nullptr, GPUCOLL_MULTIMEM_REDUCTIONS(GPUCOLL_NAME)};
#undef GPUCOLL_NAME
    static const sim::Reducer reducer = sim::reducer_named(names[reduction]);
    Vector v;

    reducer(sim::translate_multicast(address, sizeof v), &v);
    return v;
}

GPUCOLL_INLINE void store_everywhere(uint64_t address, Vector v)
{
    for (void *copy : sim::translate_multicast(address, sizeof v)) {
        memcpy(copy, &v, sizeof v);
    }
}

GPUCOLL_INLINE void publish_everywhere(uint64_t address, uint64_t value)
{
    for (void *copy : sim::translate_multicast(address, sizeof value)) {
        __atomic_store_n(static_cast<uint64_t *>(copy), value, __ATOMIC_RELEASE);
    }
}

GPUCOLL_INLINE void alias_fence() {}

GPUCOLL_INLINE uint64_t acquire_counter(uint64_t address)
{
    return __atomic_load_n(reach<uint64_t>(address), __ATOMIC_ACQUIRE);
}

GPUCOLL_INLINE void publish_counter(uint64_t address, uint64_t value)
{
    __atomic_store_n(reach<uint64_t>(address), value, __ATOMIC_RELEASE);
}

GPUCOLL_INLINE uint64_t add_to_counter(uint64_t address, uint64_t amount)
{
    return __atomic_add_fetch(reach<uint64_t>(address), amount, __ATOMIC_RELEASE);
}

GPUCOLL_INLINE void return_credit(uint64_t address, uint64_t value)
{
    publish_counter(address, value);
}

GPUCOLL_INLINE void publish_outcome(uint64_t address, uint32_t outcome)
{
    __atomic_store_n(reach<uint32_t>(address), outcome, __ATOMIC_RELEASE);
}

GPUCOLL_INLINE uint64_t load_control(uint64_t address)
{
    return *reach<uint64_t>(address);
}

GPUCOLL_INLINE void store_control(uint64_t address, uint64_t value)
{
    *reach<uint64_t>(address) = value;
}

GPUCOLL_INLINE uint64_t acquire_control(uint64_t address)
{
    return load_control(address);
}

GPUCOLL_INLINE void publish_control(uint64_t address, uint64_t value)
{
    store_control(address, value);
}

GPUCOLL_INLINE void skip_to_ticket(uint64_t address, uint64_t ticket)
{
    store_control(address, load_control(address) < ticket ? ticket : load_control(address));
}

/* Other blocks get their chance, so that turns fall to all. */
GPUCOLL_INLINE uint64_t draw_ticket(uint64_t address)
{
    let_others_run();
    return (*reach<uint64_t>(address))++;
}

GPUCOLL_INLINE void increment(uint64_t address)
{
    __atomic_add_fetch(reach<uint64_t>(address), 1, __ATOMIC_RELAXED);
}

GPUCOLL_INLINE uint64_t count_departure(uint64_t address, uint64_t amount)
{
    return *reach<uint64_t>(address) += amount;
}

} // namespace gpucoll

#endif

/*
 * Every global load, store and fence of a kernel, named by purpose. Whatever another rank or the
 * host may see is accessed at system scope; only a launch's own control block is at GPU scope.
 *
 * The simulator replaces this header, and nothing else, with test/sim/kernels/device.cuh.
 */
#ifndef GPUCOLL_KERNELS_DEVICE_CUH
#define GPUCOLL_KERNELS_DEVICE_CUH

#include <stdint.h>

#include "kernels/multimem.h"

#define GPUCOLL_INLINE static __device__ __forceinline__
#define GPUCOLL_MEMBER __device__ __forceinline__
#define GPUCOLL_OUTLINE static __device__ __noinline__
#define GPUCOLL_UNROLL _Pragma("unroll")
#define GPUCOLL_NO_UNROLL _Pragma("unroll 1")
#define GPUCOLL_ENTRY(name, type, threads, blocks_on_an_sm)                                        \
    extern "C" __global__ __launch_bounds__(threads, blocks_on_an_sm) void name(                   \
        const __grid_constant__ type arguments)

namespace gpucoll
{

struct Vector {
    uint32_t word[4];
};

/* A plain pointer, for the benchmark's and the examples' kernels only. */
template <typename Value>
GPUCOLL_INLINE Value *reach(uint64_t address)
{
    return reinterpret_cast<Value *>(address);
}

GPUCOLL_INLINE uint32_t thread_index()
{
    return threadIdx.x;
}

GPUCOLL_INLINE uint32_t block_index()
{
    return blockIdx.x;
}

GPUCOLL_INLINE uint32_t block_count()
{
    return gridDim.x;
}

GPUCOLL_INLINE void block_barrier()
{
    __syncthreads();
}

/* A barrier that tells whether every thread of the block came with `true`. */
GPUCOLL_INLINE bool block_agrees(bool vote)
{
    return __syncthreads_and(vote) != 0;
}

/* The same among the threads of a warp. */
GPUCOLL_INLINE bool warp_agrees(bool vote)
{
    return __all_sync(~0U, vote) != 0;
}

/* A kernel that may be launched early calls this before it touches memory. */
GPUCOLL_INLINE void await_earlier_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Once all blocks have called it, the next kernel may be launched early, and take room. */
GPUCOLL_INLINE void admit_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* One for each block and type, with no initial value. */
template <typename Value>
GPUCOLL_INLINE Value &block_memory()
{
    __shared__ Value value;
    return value;
}

GPUCOLL_INLINE uint64_t clock_ns()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* Called on each pass of a spin. The hardware needs nothing here to run the other threads. */
GPUCOLL_INLINE void let_others_run() {}

/* Payload. At system scope a load never hits a stale L1 line. */

GPUCOLL_INLINE Vector load_payload(uint64_t address)
{
    Vector v;
    asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
                 : "l"(address)
                 : "memory");
    return v;
}

GPUCOLL_INLINE void store_payload(uint64_t address, Vector v)
{
    asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address),
                 "r"(v.word[0]), "r"(v.word[1]), "r"(v.word[2]), "r"(v.word[3])
                 : "memory");
}

/* Payload that is touched once, and so should leave the cache to scratch. */

GPUCOLL_INLINE Vector load_streamed(uint64_t address)
{
    Vector v;
    asm volatile("ld.relaxed.sys.global.L1::evict_first.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])
                 : "l"(address)
                 : "memory");
    return v;
}

GPUCOLL_INLINE void store_streamed(uint64_t address, Vector v)
{
    asm volatile("st.relaxed.sys.global.L1::evict_first.v4.u32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(address), "r"(v.word[0]), "r"(v.word[1]), "r"(v.word[2]), "r"(v.word[3])
                 : "memory");
}

/* Parts of a vector. */

GPUCOLL_INLINE uint32_t load_word(uint64_t address)
{
    uint32_t word;
    asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
    return word;
}

GPUCOLL_INLINE void store_word(uint64_t address, uint32_t word)
{
    asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(address), "r"(word) : "memory");
}

GPUCOLL_INLINE uint64_t load_long(uint64_t address)
{
    uint64_t value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

GPUCOLL_INLINE void store_long(uint64_t address, uint64_t value)
{
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

GPUCOLL_INLINE uint32_t load_byte(uint64_t address)
{
    uint32_t byte;
    asm volatile("ld.relaxed.sys.global.u8 %0, [%1];" : "=r"(byte) : "l"(address) : "memory");
    return byte;
}

GPUCOLL_INLINE void store_byte(uint64_t address, uint32_t byte)
{
    asm volatile("st.relaxed.sys.global.u8 [%0], %1;" ::"l"(address), "r"(byte) : "memory");
}

/* Flagged words. Each 8-byte half arrives whole, so its flag proves its data with no fence. */

GPUCOLL_INLINE void load_flagged(uint64_t address, uint64_t &first, uint64_t &second)
{
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(first), "=l"(second)
                 : "l"(address)
                 : "memory");
}

GPUCOLL_INLINE void store_flagged(uint64_t address, uint64_t first, uint64_t second)
{
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(address), "l"(first),
                 "l"(second)
                 : "memory");
}

/*
 * Lines. A whole warp calls these together, and eight neighbours cover 128 aligned bytes with one
 * instruction. PTX promises nothing of it, but NVLink and a GPU's own memory deliver such a line
 * whole, so a flag at its end proves the rest.
 */

GPUCOLL_INLINE Vector load_line(uint64_t address)
{
    __syncwarp();
    return load_payload(address);
}

GPUCOLL_INLINE void store_line(uint64_t address, Vector v)
{
    __syncwarp();
    store_payload(address, v);
}

/*
 * Multicast addresses, which stand for a place on every GPU. Code for a GPU without the
 * instructions does nothing, and so fails the test at set-up.
 */

#if __CUDA_ARCH__ >= 900
#define GPUCOLL_MULTIMEM(...) asm volatile(__VA_ARGS__ : "memory")
#else
#define GPUCOLL_MULTIMEM(...) static_cast<void>(0)
#endif

#define GPUCOLL_REDUCE_WHOLE(name)                                                                 \
    GPUCOLL_MULTIMEM(name " {%0, %1, %2, %3}, [%4];"                                               \
                     : "=r"(v.word[0]), "=r"(v.word[1]), "=r"(v.word[2]), "=r"(v.word[3])          \
                     : "l"(address));
#define GPUCOLL_REDUCE_WORDS(name)                                                                 \
    for (uint64_t i = 0; i < 4; i++) {                                                             \
        GPUCOLL_MULTIMEM(name " %0, [%1];" : "=r"(v.word[i]) : "l"(address + 4 * i));              \
    }
#define GPUCOLL_REDUCE_LONGS(name)                                                                 \
    for (uint64_t i = 0; i < 2; i++) {                                                             \
        uint64_t value = 0;                                                                        \
        GPUCOLL_MULTIMEM(name " %0, [%1];" : "=l"(value) : "l"(address + 8 * i));                  \
        memcpy(&v.word[2 * i], &value, sizeof value);                                              \
    }

template <gpucoll_multimem_t reduction>
GPUCOLL_INLINE Vector reduce_everywhere(uint64_t address)
{
    Vector v{};

#define GPUCOLL_REDUCE(type, op, name, cut)                                                        \
    if constexpr (reduction == GPUCOLL_MULTIMEM_##type##_##op) {                                   \
        GPUCOLL_REDUCE_##cut("multimem.ld_reduce.relaxed.sys.global." name)                        \
    }
    GPUCOLL_MULTIMEM_REDUCTIONS(GPUCOLL_REDUCE)
#undef GPUCOLL_REDUCE
    return v;
}

GPUCOLL_INLINE void store_everywhere(uint64_t address, Vector v)
{
    GPUCOLL_MULTIMEM("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};"
                     :
                     : "l"(address), "r"(v.word[0]), "r"(v.word[1]), "r"(v.word[2]),
                       "r"(v.word[3]));
}

/* After a block barrier, this publishes the whole block's stores. */
GPUCOLL_INLINE void publish_everywhere(uint64_t address, uint64_t value)
{
    GPUCOLL_MULTIMEM("multimem.st.release.sys.global.u64 [%0], %1;" : : "l"(address), "l"(value));
}

/* Orders accesses to the same memory by its ordinary and its multicast address. */
GPUCOLL_INLINE void alias_fence()
{
    asm volatile("fence.proxy.alias;" ::: "memory");
}

/* Counters between ranks. */

/* What the writer did before publishing this value is visible afterwards. */
GPUCOLL_INLINE uint64_t acquire_counter(uint64_t address)
{
    uint64_t value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

/* After a block barrier, this publishes the whole block's stores. */
GPUCOLL_INLINE void publish_counter(uint64_t address, uint64_t value)
{
    asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

/* Publishes what this thread has observed, and returns the sum. Only one GPU may add to a word. */
GPUCOLL_INLINE uint64_t add_to_counter(uint64_t address, uint64_t amount)
{
    uint64_t before;
    asm volatile("atom.release.sys.global.add.u64 %0, [%1], %2;"
                 : "=l"(before)
                 : "l"(address), "l"(amount)
                 : "memory");
    return before + amount;
}

/* Frees a slot whose loads have all returned; there is nothing to publish. */
GPUCOLL_INLINE void return_credit(uint64_t address, uint64_t value)
{
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

/* Tells the host, once every store that this thread has observed is visible everywhere. */
GPUCOLL_INLINE void publish_outcome(uint64_t address, uint32_t outcome)
{
    asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(address), "r"(outcome) : "memory");
}

/* A layout's table, which the host wrote before the launch and nobody writes during it. */
GPUCOLL_INLINE uint64_t load_table(uint64_t address)
{
    uint64_t value;
    asm("ld.global.nc.u64 %0, [%1];" : "=l"(value) : "l"(address));
    return value;
}

/* The control block. */

GPUCOLL_INLINE uint64_t load_control(uint64_t address)
{
    uint64_t value;
    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

GPUCOLL_INLINE void store_control(uint64_t address, uint64_t value)
{
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

/* These two pass on to other blocks what one has observed. */

GPUCOLL_INLINE uint64_t acquire_control(uint64_t address)
{
    uint64_t value;
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

GPUCOLL_INLINE void publish_control(uint64_t address, uint64_t value)
{
    asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

/* No later ticket of this thread's will be lower. */
GPUCOLL_INLINE void skip_to_ticket(uint64_t address, uint64_t ticket)
{
    asm volatile("red.relaxed.gpu.global.max.u64 [%0], %1;" ::"l"(address), "l"(ticket) : "memory");
}

GPUCOLL_INLINE uint64_t draw_ticket(uint64_t address)
{
    uint64_t ticket;
    asm volatile("atom.relaxed.gpu.global.add.u64 %0, [%1], 1;"
                 : "=l"(ticket)
                 : "l"(address)
                 : "memory");
    return ticket;
}

/* Counts an event, and waits for nothing. */
GPUCOLL_INLINE void increment(uint64_t address)
{
    asm volatile("red.relaxed.gpu.global.add.u64 [%0], 1;" ::"l"(address) : "memory");
}

/* Adds, and returns the sum. The last block to depart has observed the stores of all. */
GPUCOLL_INLINE uint64_t count_departure(uint64_t address, uint64_t amount)
{
    uint64_t before;
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;"
                 : "=l"(before)
                 : "l"(address), "l"(amount)
                 : "memory");
    return before + amount;
}

} // namespace gpucoll

#endif

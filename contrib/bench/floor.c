/*
 * The floor: the ranks meet in shared memory, rank 0 runs one plain kernel over all their buffers,
 * mapped beforehand, and they meet again. It looks up nothing and checks nothing.
 */
#include "contrib/bench/bench.h"

#include <sched.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/param.h>

typedef struct turnstile {
    _Alignas(128) atomic_ulong passed;
} turnstile_t;

static bench_buffers_t mapped[BENCH_MAX_RANKS];
static MPI_Win window;
static turnstile_t *turnstiles;

static void meet(void)
{
    static unsigned long meetings;

    atomic_store_explicit(&turnstiles[bench.rank].passed, ++meetings, memory_order_release);
    for (int rank = 0; rank < bench.size; rank++) {
        while (atomic_load_explicit(&turnstiles[rank].passed, memory_order_acquire) < meetings) {
            if (bench.simulated) {
                sched_yield();
            }
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
        }
    }
}

static bool map_at_rank_0(CUdeviceptr own, size_t member_offset)
{
    CUipcMemHandle handles[BENCH_MAX_RANKS];
    CUipcMemHandle handle;
    bool all_mapped = true;

    CUDA(cuIpcGetMemHandle(&handle, own));
    MPI_Gather(&handle, sizeof handle, MPI_BYTE, handles, sizeof handle, MPI_BYTE, 0, bench.stock);
    for (int rank = 1; bench.rank == 0 && rank < bench.size; rank++) {
        all_mapped &=
            cuIpcOpenMemHandle((CUdeviceptr *)((char *)&mapped[rank] + member_offset),
                               handles[rank], CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) == CUDA_SUCCESS;
    }
    return all_mapped;
}

static const bench_buffers_t *open_floor(const char **why_not)
{
    const MPI_Aint bytes = (BENCH_MAX_RANKS + 1) * sizeof(turnstile_t);
    bool all_mapped = true;
    MPI_Aint size;
    int unit;
    char *shared;

    mapped[0] = bench.buffers;
    for (int i = 0; i < bench.buffer_count; i++) {
        all_mapped &= map_at_rank_0(bench.buffers.inputs[i], offsetof(bench_buffers_t, inputs[i]));
        all_mapped &=
            map_at_rank_0(bench.buffers.outputs[i], offsetof(bench_buffers_t, outputs[i]));
    }
    if (!bench_all(all_mapped)) {
        *why_not = "rank 0 cannot map the others' buffers";
        return NULL;
    }
    MPI_Win_allocate_shared(bench.rank == 0 ? bytes : 0, 1, MPI_INFO_NULL, bench.stock, &shared,
                            &window);
    MPI_Win_shared_query(window, 0, &size, &unit, &shared);
    turnstiles = (turnstile_t *)roundup((uintptr_t)shared, sizeof(turnstile_t));
    turnstiles[bench.rank].passed = 0;
    MPI_Barrier(bench.stock);
    return &bench.buffers;
}

static void allreduce_floor(int buffer, size_t bytes)
{
    meet();
    if (bench.rank == 0) {
        bench_floor_t arguments = {.vectors = howmany(bytes, 4 * sizeof(float)),
                                   .ranks = (uint32_t)bench.size};
        for (int rank = 0; rank < bench.size; rank++) {
            arguments.inputs[rank] = mapped[rank].inputs[buffer];
            arguments.outputs[rank] = mapped[rank].outputs[buffer];
        }
        bench_launch(bench.floor, arguments.vectors, bench.stream, &arguments);
        CUDA(cuStreamSynchronize(bench.stream));
    }
    meet();
}

static void close_floor(void)
{
    MPI_Win_free(&window);
}

const bench_contender_t bench_floor = {"floor", open_floor, allreduce_floor, close_floor};

#include "contrib/bench/memory.h"

#include <string.h>
#include <sys/param.h>

enum { ALIGNMENT = 256, HANDLES_FOR_A_LONG_BUFFER = 8 };

static struct {
    CUdeviceptr base;
    size_t bytes;
    size_t next;
} arena;

/* A split buffer begins up to half its length before its second handle, so there always are two. */
static void map_handles(bench_allocation_t *allocation, size_t bytes)
{
    const CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = bench.device};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .requestedHandleTypes =
                                                allocation->memory == BENCH_PRIVATE_VMM
                                                    ? CU_MEM_HANDLE_TYPE_NONE
                                                    : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                            .location = location};
    const bool split = allocation->memory == BENCH_SPLIT_VMM;
    size_t granularity;

    CUDA(cuMemGetAllocationGranularity(&granularity, &properties,
                                       CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    const size_t piece =
        roundup(howmany(bytes, split ? HANDLES_FOR_A_LONG_BUFFER : 1), granularity);
    const size_t offset = split ? piece - MIN(bytes, piece) / 2 / ALIGNMENT * ALIGNMENT : 0;

    allocation->handle_bytes = piece;
    allocation->handles = howmany(offset + bytes, piece);
    CUDA(cuMemAddressReserve(&allocation->base, allocation->handles * piece, granularity, 0, 0));
    for (size_t i = 0; i < allocation->handles; i++) {
        CUmemGenericAllocationHandle handle;

        CUDA(cuMemCreate(&handle, piece, &properties, 0));
        CUDA(cuMemMap(allocation->base + i * piece, piece, 0, handle, 0));
        CUDA(cuMemRelease(handle)); /* the mapping keeps the memory */
    }
    CUDA(cuMemSetAccess(allocation->base, allocation->handles * piece,
                        &(CUmemAccessDesc){location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    allocation->address = allocation->base + offset;
}

static void unmap_handles(const bench_allocation_t *allocation)
{
    for (size_t i = 0; i < allocation->handles; i++) {
        CUDA(cuMemUnmap(allocation->base + i * allocation->handle_bytes, allocation->handle_bytes));
    }
    CUDA(cuMemAddressFree(allocation->base, allocation->handles * allocation->handle_bytes));
}

/* It goes round the arena, so the oldest parts must have been given up by then. */
static CUdeviceptr carve(size_t bytes)
{
    const size_t offset = arena.next + bytes <= arena.bytes ? arena.next : 0;

    arena.next = offset + roundup(bytes, ALIGNMENT);
    return arena.base + offset;
}

bench_allocation_t bench_allocate(bench_memory_t memory, size_t bytes)
{
    bench_allocation_t allocation = {.memory = memory};

    if (memory == BENCH_MALLOC) {
        CUDA(cuMemAlloc(&allocation.address, bytes));
    } else if (memory == BENCH_POOL) {
        CUDA(cuMemAllocAsync(&allocation.address, bytes, CU_STREAM_LEGACY));
        CUDA(cuStreamSynchronize(CU_STREAM_LEGACY));
    } else if (memory == BENCH_MANAGED) {
        CUDA(cuMemAllocManaged(&allocation.address, bytes, CU_MEM_ATTACH_GLOBAL));
    } else if (memory == BENCH_PINNED) {
        void *pinned;

        CUDA(cuMemHostAlloc(&pinned, bytes, 0));
        allocation.address = (CUdeviceptr)pinned;
    } else if (memory == BENCH_ARENA) {
        allocation.address = carve(bytes);
    } else {
        map_handles(&allocation, bytes);
    }
    return allocation;
}

void bench_free(const bench_allocation_t *allocation)
{
    if (allocation->handles > 0) {
        unmap_handles(allocation);
    } else if (allocation->memory == BENCH_POOL) {
        CUDA(cuMemFreeAsync(allocation->address, CU_STREAM_LEGACY));
        CUDA(cuStreamSynchronize(CU_STREAM_LEGACY)); /* which lets the pool shrink */
    } else if (allocation->memory == BENCH_PINNED) {
        CUDA(cuMemFreeHost((void *)allocation->address));
    } else if (allocation->memory != BENCH_ARENA) {
        CUDA(cuMemFree(allocation->address));
    }
}

size_t bench_free_bytes(void)
{
    size_t free_bytes;
    size_t total_bytes;

    MPI_Barrier(bench.stock);
    CUDA(cuMemGetInfo(&free_bytes, &total_bytes));
    MPI_Barrier(bench.stock);
    return free_bytes;
}

/* This rank's part of three quarters of what is free. The rest is left to the contenders. */
static size_t share_of_the_gpu(void)
{
    CUuuid gpus[BENCH_MAX_RANKS];
    CUuuid own;
    size_t sharers = 1;

    CUDA(cuDeviceGetUuid(&own, bench.device));
    MPI_Allgather(&own, sizeof own, MPI_BYTE, gpus, sizeof own, MPI_BYTE, bench.stock);
    for (int rank = 0; rank < bench.size; rank++) {
        sharers += rank != bench.rank && memcmp(&gpus[rank], &own, sizeof own) == 0;
    }
    return bench_free_bytes() / 4 * 3 / sharers;
}

void bench_arena_open(void)
{
    arena.bytes = share_of_the_gpu();
    arena.next = 0;
    CUDA(cuMemAlloc(&arena.base, arena.bytes));
}

void bench_arena_close(void)
{
    CUDA(cuMemFree(arena.base));
}

/* The driver would grant managed memory beyond what is free, and then page it. */
bool bench_has_room(bench_memory_t memory, size_t bytes, int count)
{
    const size_t room = memory == BENCH_ARENA ? arena.bytes : share_of_the_gpu();

    /* One more, for what is skipped at the arena's end or in the first handles. */
    return bench_all((size_t)(count + 1) * roundup(bytes, ALIGNMENT) <= room);
}

/* The benchmark's own use of the GPU. */
#include "contrib/bench/bench.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "contrib/bench/memory.h"

__asm__(".pushsection .rodata\n.balign 64\nbench_fatbin:\n"
        ".incbin \"contrib/bench/kernels.fatbin\"\n.popsection\n");
extern const unsigned char bench_fatbin[];

bench_t bench;

void bench_fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("bench: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort();
}

void bench_cuda_check(CUresult result, const char *call)
{
    const char *name = NULL;

    if (result != CUDA_SUCCESS) {
        cuGetErrorName(result, &name);
        bench_fail("%s: %s", call, name != NULL ? name : "unknown error");
    }
}

size_t bench_buffer_bytes(int buffer)
{
    const size_t bytes = roundup(bench.max_bytes, 4096);
    return buffer == 0 ? bytes : MIN(bytes, BENCH_ROTATION_BYTES);
}

size_t bench_side_bytes(void)
{
    return bench_buffer_bytes(0) + (size_t)(bench.buffer_count - 1) * bench_buffer_bytes(1);
}

void bench_carve_side(CUdeviceptr *buffers)
{
    for (int i = 1; i < bench.buffer_count; i++) {
        buffers[i] = buffers[i - 1] + bench_buffer_bytes(i - 1);
    }
}

void bench_gpu_open(void)
{
    const bench_memory_t memory = bench.vmm ? BENCH_WHOLE_VMM : BENCH_MALLOC;
    CUcontext context;
    CUmodule module;
    int count;

    CUDA(cuInit(0));
    CUDA(cuDeviceGetCount(&count));
    CUDA(cuDeviceGet(&bench.device, bench.rank % count));
    CUDA(cuDeviceGetName(bench.gpu, sizeof bench.gpu, bench.device));
    bench.simulated = strstr(bench.gpu, "simulator") != NULL;
    CUDA(cuDeviceGetAttribute(&bench.sm_count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                              bench.device));
    CUDA(cuDevicePrimaryCtxRetain(&context, bench.device));
    CUDA(cuCtxSetCurrent(context));
    CUDA(cuStreamCreate(&bench.stream, CU_STREAM_NON_BLOCKING));
    CUDA(cuModuleLoadData(&module, bench_fatbin));
    CUDA(cuModuleGetFunction(&bench.fill, module, "bench_fill"));
    CUDA(cuModuleGetFunction(&bench.check, module, "bench_check"));
    CUDA(cuModuleGetFunction(&bench.floor, module, "bench_floor"));
    CUDA(cuModuleGetFunction(&bench.wide_floor, module, "bench_wide_floor"));
    CUDA(cuModuleGetFunction(&bench.compute, module, "bench_compute"));
    CUDA(cuMemAlloc(&bench.wrong, sizeof(uint32_t)));
    for (int i = 0; i < bench.buffer_count; i++) {
        bench.buffers.inputs[i] = bench_allocate(memory, bench_buffer_bytes(i)).address;
        bench.buffers.outputs[i] = bench_allocate(memory, bench_buffer_bytes(i)).address;
    }
}

void bench_launch(CUfunction kernel, size_t items, CUstream stream, void *arguments)
{
    const size_t blocks =
        MIN(howmany(items, BENCH_THREADS), (size_t)bench.sm_count * BENCH_BLOCKS_ON_AN_SM);

    CUDA(cuLaunchKernel(kernel, (unsigned)blocks, 1, 1, BENCH_THREADS, 1, 1, 0, stream, &arguments,
                        NULL));
}

void bench_compute(unsigned blocks, unsigned rounds, CUstream stream)
{
    bench_compute_t work = {bench.wrong, bench.simulated ? 1 : rounds};

    CUDA(cuLaunchKernel(bench.compute, bench.simulated ? (unsigned)bench.sm_count : blocks, 1, 1,
                        BENCH_THREADS, 1, 1, 0, stream, (void *[]){&work}, NULL));
}

void bench_start_fill(CUdeviceptr input, size_t bytes, unsigned salt)
{
    bench_pattern_t pattern = {input, bytes / sizeof(float), 0, (uint32_t)bench.rank, 1, salt};

    bench_launch(bench.fill, pattern.count, CU_STREAM_LEGACY, &pattern);
}

void bench_fill(CUdeviceptr input, size_t bytes, unsigned salt)
{
    bench_start_fill(input, bytes, salt);
    CUDA(cuStreamSynchronize(CU_STREAM_LEGACY));
}

bool bench_all(bool mine)
{
    MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_C_BOOL, MPI_LAND, bench.stock);
    return mine;
}

bool bench_patterns_hold(const bench_pattern_t *patterns, int count)
{
    uint32_t wrong = 1;

    CUDA(cuMemsetD32Async(bench.wrong, 0, 1, bench.stream));
    for (int i = 0; i < count; i++) {
        bench_pattern_t pattern = patterns[i];

        pattern.wrong = bench.wrong;
        if (pattern.ranks > 0) {
            bench_launch(bench.check, pattern.count, bench.stream, &pattern);
        }
    }
    CUDA(cuMemcpyDtoHAsync(&wrong, bench.wrong, sizeof wrong, bench.stream));
    CUDA(cuStreamSynchronize(bench.stream));
    return wrong == 0;
}

bool bench_result_is_right(const bench_call_t *call, CUdeviceptr output, unsigned salt)
{
    const uint64_t count = call->block / sizeof(float);
    const int blocks = bench_output_blocks(call->collective);
    bench_pattern_t patterns[BENCH_MAX_RANKS];

    for (int block = 0; block < blocks; block++) {
        const bench_origin_t origin = bench_origin(call->collective, bench.rank, block);

        patterns[block] =
            (bench_pattern_t){.buffer = output + (size_t)block * call->block,
                              .count = count,
                              .first_rank = (uint32_t)origin.first_rank,
                              .ranks = (uint32_t)origin.ranks,
                              .salt = salt + (uint32_t)((uint64_t)origin.block * count)};
    }
    return bench_all(bench_patterns_hold(patterns, blocks));
}

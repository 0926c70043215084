/* The benchmark: contenders run the same allreduce in the same loops, within one job. */
#ifndef BENCH_H
#define BENCH_H

#include <cuda.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>

#include "contrib/bench/kernels.h"

/* Buffer 0 takes every size; the others are for the rotating loop. */
enum { BENCH_ROTATION = 64, BENCH_BUFFERS = 1 + BENCH_ROTATION, BENCH_ROTATION_BYTES = 4 << 20 };

typedef struct bench_buffers {
    CUdeviceptr inputs[BENCH_BUFFERS];
    CUdeviceptr outputs[BENCH_BUFFERS];
} bench_buffers_t;

typedef struct bench {
    int rank;
    int size;
    size_t max_bytes;
    int buffer_count;
    bench_buffers_t buffers;
    MPI_Comm stock; /* without gpucoll */

    char gpu[256];
    bool simulated;
    int sm_count;
    CUstream stream;
    CUfunction fill;
    CUfunction check;
    CUfunction floor;
    CUdeviceptr wrong;
} bench_t;

extern bench_t bench;

typedef struct bench_contender {
    const char *name;
    /* Collective. Returns its buffers, or NULL with a reason if it cannot take part. */
    const bench_buffers_t *(*open)(const char **why_not);
    /* Blocks until the result is there. */
    void (*allreduce)(int buffer, size_t bytes);
    void (*close)(void);
} bench_contender_t;

extern const bench_contender_t bench_gpucoll, bench_stock, bench_floor, bench_nccl,
    bench_nccl_window;

/* gpu.c */
_Noreturn void bench_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void bench_cuda_check(CUresult result, const char *call);
#define CUDA(call) bench_cuda_check(call, #call)
void bench_gpu_open(void);
size_t bench_buffer_bytes(int buffer);
void bench_launch(CUfunction kernel, size_t items, CUstream stream, void *arguments);
void bench_fill(CUdeviceptr input, size_t bytes, unsigned salt); /* in the default stream; waits */
bool bench_sums_are_right(CUdeviceptr output, size_t bytes, unsigned salt); /* collective */
bool bench_all(bool mine);

/* mpi.c */
MPI_Comm bench_stock_communicator(void);

/* loops.c */
typedef enum { BENCH_TIGHT, BENCH_SOLVER, BENCH_ROTATE, BENCH_LOOPS } bench_loop_t;

typedef struct bench_entry {
    const bench_contender_t *contender;
    const bench_buffers_t *buffers;
    double microseconds;
    bool right;
} bench_entry_t;

void bench_measure(bench_loop_t loop, size_t bytes, bench_entry_t *entries, int count);
double bench_slowest(double seconds);
double bench_median(double *values, int count);

/* costs.c: one-off costs, and what host buffers pay. Each returns whether the results were right.
 */
bool bench_first_call(void);
bool bench_first_use(void);
bool bench_host_overhead(void);

/* main.c */
void bench_record(const char *loop, size_t bytes, const char *contender, double value,
                  const char *unit, bool right);

#endif

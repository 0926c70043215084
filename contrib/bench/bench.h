/* The benchmark: contenders run the same collective in the same loops, within one job. */
#ifndef BENCH_H
#define BENCH_H

#include <cuda.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>

#include "contrib/bench/kernels.h"

/* Buffer 0 takes every size; the others are for the rotating loop, or a cell of the matrix. */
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
    bool vmm; /* else cuMemAlloc */
    bench_buffers_t buffers;
    MPI_Comm ring;  /* the world, with neighbours */
    MPI_Comm stock; /* the same without gpucoll */

    CUdevice device;
    char gpu[256];
    bool simulated;
    int sm_count;
    CUstream stream;
    CUfunction fill;
    CUfunction check;
    CUfunction floor;
    CUfunction wide_floor;
    CUfunction compute;
    CUdeviceptr wrong;
} bench_t;

extern bench_t bench;

#define BENCH_ENUMERATOR(name, text) BENCH_##name,

/* collectives.c. Data are floats, reductions are sums, and the root is rank 0. */
// clang-format off
#define BENCH_COLLECTIVES(X)                                                                       \
    X(ALLREDUCE, "allreduce") X(BCAST, "bcast") X(REDUCE, "reduce")                                \
    X(REDUCE_SCATTER, "reduce_scatter") X(ALLGATHER, "allgather") X(GATHER, "gather")              \
    X(SCATTER, "scatter") X(ALLTOALL, "alltoall") X(ALLTOALLV, "alltoallv") X(SCAN, "scan")        \
    X(EXSCAN, "exscan") X(NEIGHBOR_ALLTOALL, "neighbor_alltoall")

typedef enum bench_collective {
    BENCH_COLLECTIVES(BENCH_ENUMERATOR)
    BENCH_COLLECTIVE_COUNT
} bench_collective_t;
// clang-format on

typedef struct bench_call {
    bench_collective_t collective;
    int buffer;
    size_t block; /* bytes */
} bench_call_t;

/* An output block holds the sum of these ranks' input blocks of one number; of none if it is
 * unused. */
typedef struct bench_origin {
    int first_rank;
    int ranks;
    int block;
} bench_origin_t;

/* `bytes` is the longest buffer's, cut into blocks of at least one whole vector. */
bench_call_t bench_call(bench_collective_t collective, size_t bytes);
int bench_input_blocks(bench_collective_t collective);
int bench_output_blocks(bench_collective_t collective);
size_t bench_input_bytes(const bench_call_t *call);
size_t bench_output_bytes(const bench_call_t *call);
bench_origin_t bench_origin(bench_collective_t collective, int rank, int block);

typedef struct bench_contender {
    const char *name;
    /* Collective. Returns its buffers, or NULL with a reason if it cannot take part. */
    const bench_buffers_t *(*open)(const char **why_not);
    /* Blocks until the result is there. False, at once, for a collective that it lacks. */
    bool (*run)(const bench_call_t *call);
    void (*close)(void);
    /* In place of `run`: it only puts the call on the benchmark's stream. */
    bool (*enqueue)(const bench_call_t *call);
    bool maps_after_use; /* it gets faster once a buffer has been in enough calls */
} bench_contender_t;

enum { BENCH_MAX_CONTENDERS = 10 };

extern const bench_contender_t bench_gpucoll, bench_nonblocking, bench_persistent, bench_stock,
    bench_staged, bench_floor, bench_enqueued, bench_enqueued_window, bench_nccl, bench_nccl_window;

/* gpu.c */
_Noreturn void bench_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void bench_cuda_check(CUresult result, const char *call);
#define CUDA(call) bench_cuda_check(call, #call)
void bench_gpu_open(void);
size_t bench_buffer_bytes(int buffer);
/* For a side's buffers in one allocation: its length, and where they lie once the first is set. */
size_t bench_side_bytes(void);
void bench_carve_side(CUdeviceptr *buffers);
void bench_launch(CUfunction kernel, size_t items, CUstream stream, void *arguments);
/* Arithmetic in many short blocks, as most kernels have. The simulator does next to none. */
void bench_compute(unsigned blocks, unsigned rounds, CUstream stream);
void bench_start_fill(CUdeviceptr input, size_t bytes, unsigned salt); /* in the default stream */
void bench_fill(CUdeviceptr input, size_t bytes, unsigned salt);       /* the same, and waits */
/* On this rank. A pattern of no ranks is skipped. */
bool bench_patterns_hold(const bench_pattern_t *patterns, int count);
bool bench_result_is_right(const bench_call_t *call, CUdeviceptr output,
                           unsigned salt); /* collective */
bool bench_all(bool mine);

/* stream.c: the world, on the benchmark's stream. Collective. */
MPI_Comm bench_stream_communicator(void);

/* mpi.c */
/* For the communicators made from now on, after MPI_T_init_thread. False if it is not loaded. */
bool bench_enable_gpucoll(bool enabled);
void bench_create_communicators(bool needs_gpucoll);

/* loops.c */
typedef enum {
    BENCH_TIGHT,
    BENCH_SOLVER,
    BENCH_ROTATE,
    BENCH_STREAM, /* from here on, calls are enqueued and the host waits once */
    BENCH_GRAPH,
    BENCH_ENQUEUE, /* as on a stream, but it times the host alone */
    BENCH_LOOPS
} bench_loop_t;

typedef struct bench_entry {
    const bench_contender_t *contender;
    const bench_buffers_t *buffers;
    CUgraphExec graph; /* while that loop is measured */
    double microseconds;
    bool offered;
    bool right;
} bench_entry_t;

/* One call, to its end. False for a collective that the contender lacks. */
bool bench_run(const bench_contender_t *contender, const bench_call_t *call);
/* Brings the call's buffer and those after it, `buffers` in all, to their steady state. */
void bench_warm_up(const bench_contender_t *contender, bench_call_t call, int buffers);
void bench_measure(bench_loop_t loop, bench_call_t call, bench_entry_t *entries, int count);
/* What the host pays to launch a kernel that does nothing, in microseconds. */
double bench_bare_launch(void);
double bench_slowest(double seconds);
/* By nearest rank. Both sort the values. */
double bench_percentile(double *values, int count, int percent);
double bench_median(double *values, int count);

/* costs.c: one-off costs. Returns whether the results were right. */
bool bench_first_call(void);

/* matrix.c: single calls on each kind of memory, in each pattern. Likewise. */
bool bench_matrix(const bench_entry_t *entries, int count);

/* host.c: what programs with host buffers pay. Likewise. */
bool bench_host_overhead(void);

/* patterns.c: what solvers and FFTs do. Likewise. */
bool bench_transposes(void);
bool bench_overlap(void);

/* main.c: rank 0 writes a figure to the CSV file; reporting also prints it. */
void bench_record(const char *collective, const char *loop, size_t bytes, const char *contender,
                  double value, const char *unit, bool right);
void bench_report(const char *collective, const char *what, size_t bytes, const char *contender,
                  double value, const char *unit, bool right);

#endif

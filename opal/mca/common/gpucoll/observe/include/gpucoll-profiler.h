/* Tells a profiler what gpucoll does. Link with `pkg-config --cflags --libs gpucoll`. */
#ifndef GPUCOLL_PROFILER_H
#define GPUCOLL_PROFILER_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum gpucoll_event_kind {
    GPUCOLL_EVENT_OPERATION_BEGIN,
    GPUCOLL_EVENT_OPERATION_END,
    GPUCOLL_EVENT_KERNEL_LAUNCH,
    GPUCOLL_EVENT_KERNEL_END, /* only of a kernel that the host waits for, once it sees that */
    GPUCOLL_EVENT_PROXY_STEP
} gpucoll_event_kind_t;

/* A collective, a send or receive on GPU memory, a one-sided call, or a window's synchronization.
 */
typedef struct gpucoll_operation_event {
    uint64_t id;        /* pairs an end with its beginning, within a process */
    const char *call;   /* such as MPI_Allreduce */
    const char *object; /* the communicator's or window's name, in any bytes that the program set */
    uint64_t sequence;
    uint64_t bytes;
    int peer;      /* the other end of a message or a one-sided call, else negative */
    bool overlaps; /* it is nonblocking, and may end on another thread */

    /* At its end. The path is as in the report; "-" where there is none. */
    bool failed;
    const char *algorithm;
    const char *protocol;
    const char *transport;
    const char *note;
} gpucoll_operation_event_t;

typedef struct gpucoll_kernel_event {
    const char *name;
    void *stream; /* a CUstream */
    unsigned blocks;
    bool paused; /* at its end: it left to be launched again, since a peer was late */
} gpucoll_kernel_event_t;

/* One end of a FIFO between nodes has moved on. The counters are in chunks. */
typedef struct gpucoll_step_event {
    int peer;
    unsigned channel;
    bool sends;
    uint64_t posted, received, flushed, transmitted, done;
    uint64_t chunks; /* in all */
} gpucoll_step_event_t;

/* Valid only during the callback. All strings but `object` are static. */
typedef struct gpucoll_event {
    gpucoll_event_kind_t kind;
    uint64_t time_ns;  /* by CLOCK_MONOTONIC */
    uint64_t begin_ns; /* an end's beginning or launch; else the same as time_ns */
    union {
        gpucoll_operation_event_t operation;
        gpucoll_kernel_event_t kernel;
        gpucoll_step_event_t step;
    };
} gpucoll_event_t;

/* Runs on any thread, gpucoll's too, and on several at once. It must not call MPI or gpucoll. */
typedef void gpucoll_profiler_t(const gpucoll_event_t *event, void *state);

/*
 * At any time, before MPI_Init too; an operation that is under way may then be told only in part.
 * False if the profiler is NULL, or if eight are attached already.
 */
bool gpucoll_profiler_attach(gpucoll_profiler_t *profiler, void *state);

/* Once it returns, no callback is running. False if no such pair is attached. */
bool gpucoll_profiler_detach(gpucoll_profiler_t *profiler, void *state);

#ifdef __cplusplus
}
#endif

#endif

/*
 * The driver calls that give a resource back wait for all work in its context, and hold up other
 * threads' launches meanwhile. So resources wait in a list until their context is idle. Nothing
 * else in gpucoll makes those calls, but for the idle probe.
 *
 * Handing a resource over never waits. It is safe on any thread and under any lock, and needs no
 * context entered. The context may be dead, and our own work in it may still use the resource. An
 * address of 0 is ignored. Sizes only weigh the list, unless there is a mapping to undo.
 */
#ifndef GPUCOLL_CUDA_RELEASE_H
#define GPUCOLL_CUDA_RELEASE_H

#include "opal/mca/common/gpucoll/base/progress.h"
#include "opal/mca/common/gpucoll/cuda/context.h"

/* From cuMemAlloc. */
GPUCOLL_EXPORT void gpucoll_release_gpu_memory(const gpucoll_context_t *context,
                                               CUdeviceptr address, size_t bytes);
/* From cuMemHostAlloc. */
GPUCOLL_EXPORT void gpucoll_release_pinned(const gpucoll_context_t *context, void *memory,
                                           size_t bytes);
/* From mmap and cuMemHostRegister. It takes over the mapping, and unmaps it afterwards. */
GPUCOLL_EXPORT void gpucoll_release_registered(const gpucoll_context_t *context, void *memory,
                                               size_t bytes);
/* From cuIpcOpenMemHandle. */
void gpucoll_release_ipc(const gpucoll_context_t *context, CUdeviceptr address, size_t bytes);
void gpucoll_release_module(const gpucoll_context_t *context, CUmodule module);

/*
 * Gives back what it can. It is for the program's threads, inside an MPI call that uses the GPU and
 * under no lock, and costs one load unless there is news. Where the driver cannot tell whether a
 * context is idle (idle.h), it does nothing until the list holds 256 resources, 256 MiB or the
 * mapping budget, and then waits a bounded time for proof.
 */
GPUCOLL_EXPORT void gpucoll_releases_drain(void);
/*
 * What a busy context refused is no news, or each call would ask again. This is for a caller whose
 * own work may have been the cause, and has ended.
 */
void gpucoll_releases_retry(void);

/* For enqueued calls and opal_progress: the same, but it never waits. */
GPUCOLL_EXPORT void gpucoll_releases_poll(void);
extern gpucoll_source_t gpucoll_releases_source;

/*
 * The same for MPI_Win_free. If a graph came before the kernels were loaded, a long list makes it
 * ask the driver after all, which like cudaFree does not go with a capture under way.
 */
void gpucoll_releases_drain_after_window(void);

/* For when something in the list blocks a driver call. It may wait likewise. */
void gpucoll_releases_make_way(void);

/* How much waits in the list. */
uint64_t gpucoll_releases_bytes(void);
bool gpucoll_releases_exist(void);

/* The service thread is woken when the list stops being empty, and then comes by regularly. */
void gpucoll_releases_on_first(void (*wake)(void));
/* Never waits. Unless it `may_release` and memory is short, it only has the next drain look. */
void gpucoll_releases_drain_in_background(bool may_release);

/* Never waits. What is in a busy context stays for the next start, or for the process's end. */
void gpucoll_releases_close(void);
/* Then what the entered context's record holds itself. False if the record has to stay. */
bool gpucoll_release_context(const gpucoll_context_t *context);

#endif

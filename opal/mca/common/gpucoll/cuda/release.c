#include "opal/mca/common/gpucoll/cuda/release.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "opal/mca/common/gpucoll/cuda/idle.h"

enum { MOST_RESOURCES = 256, MOST_BYTES = 256 << 20, SPARES = 32 };
enum { LOOKS_IN_BACKGROUND = 5, MICROSECONDS_BETWEEN_LOOKS = 100, FREE_BYTES_PER_HELD_BYTE = 16 };

typedef struct resource {
    struct resource *next;
    const gpucoll_context_t *context;
    enum { GPU_MEMORY, PINNED, REGISTERED, IPC, MODULE } kind;
    uint64_t handle;
    size_t bytes;
} resource_t;

/* Whether the driver may be called now. The context is entered. */
typedef bool permission_t(const gpucoll_context_t *context);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static resource_t *resources;
static resource_t spares[SPARES]; /* for when malloc fails; free while the handle is 0 */
static void (*wake_service)(void);
/* These include what a drain has taken off the list to look at. */
static atomic_uint count;
static _Atomic uint64_t total_bytes;
/* For calls on GPU memory, and for any MPI call that drives progress. */
static atomic_bool has_news;
static atomic_bool has_news_for_progress;

static void announce(void)
{
    has_news = true;
    if (!atomic_exchange(&has_news_for_progress, true)) {
        gpucoll_source_hold(&gpucoll_releases_source);
    }
}

static bool is_idle(const gpucoll_context_t *context)
{
    return gpucoll_context_idleness(context) == GPUCOLL_CONTEXT_IDLE;
}

/*
 * A launch that comes between the question and the release is waited for. That is likely in a short
 * gap between two of the program's kernels, so another thread has to find a longer one.
 */
static bool stays_idle(const gpucoll_context_t *context)
{
    for (int look = 0; look < LOOKS_IN_BACKGROUND; look++) {
        if (!is_idle(context)) {
            return false;
        }
        usleep(MICROSECONDS_BETWEEN_LOOKS);
        if (!gpucoll_context_lives(context)) {
            return false;
        }
    }
    return is_idle(context);
}

/*
 * Our thread cannot know what the program's are about to do: it might ruin a first capture, or meet
 * a reset. So it steps in only where the program may miss the memory.
 */
static bool is_needed_and_stays_idle(const gpucoll_context_t *context)
{
    size_t free_bytes;
    size_t all_bytes;

    return gpucoll_driver.cuMemGetInfo(&free_bytes, &all_bytes) == CUDA_SUCCESS &&
           total_bytes >= free_bytes / FREE_BYTES_PER_HELD_BYTE && stays_idle(context);
}

static bool is_overdue(const gpucoll_context_t *context)
{
    return count >= MOST_RESOURCES || total_bytes >= MIN(MOST_BYTES, context->mapping_budget);
}

/* A probe takes a thread and may take a while, so it is kept for a long list. */
static bool is_idle_by_the_cheapest_means(const gpucoll_context_t *context)
{
    return is_overdue(context) ? gpucoll_context_proves_idle(context) : is_idle(context);
}

static bool is_idle_at_last(const gpucoll_context_t *context)
{
    return gpucoll_context_final_idleness(context) == GPUCOLL_CONTEXT_IDLE;
}

/* Without its kernels a context has no probe either, and freed windows would pile up for ever. */
static bool is_idle_as_a_window_ends(const gpucoll_context_t *context)
{
    return gpucoll_context_awaits_kernels(context) && is_overdue(context)
               ? is_idle_at_last(context)
               : is_idle_by_the_cheapest_means(context);
}

static CUresult call_driver(const resource_t *resource)
{
    switch (resource->kind) {
    case GPU_MEMORY:
        return gpucoll_driver.cuMemFree(resource->handle);
    case PINNED:
        return gpucoll_driver.cuMemFreeHost((void *)resource->handle);
    case REGISTERED:
        return gpucoll_driver.cuMemHostUnregister((void *)resource->handle);
    case IPC:
        return gpucoll_driver.cuIpcCloseMemHandle(resource->handle);
    default:
        return gpucoll_driver.cuModuleUnload((CUmodule)resource->handle);
    }
}

/* The program may launch at any time, so this asks anew for each resource. */
static bool give_back(const resource_t *resource, permission_t *permits)
{
    bool gone = true;

    if (gpucoll_context_lives(resource->context)) {
        const gpucoll_visit_t visit = gpucoll_context_enter(resource->context);

        gone = permits(resource->context);
        if (gone) {
            call_driver(resource);
        }
        gpucoll_context_leave(visit);
    }
    if (gone && resource->kind == REGISTERED) {
        munmap((void *)resource->handle, resource->bytes);
    }
    return gone;
}

static void hand_over(resource_t resource)
{
    if (resource.handle == 0) {
        return;
    }
    resource_t *kept = malloc(sizeof *kept);

    pthread_mutex_lock(&lock);
    for (int i = 0; kept == NULL && i < SPARES; i++) {
        kept = spares[i].handle == 0 ? &spares[i] : NULL;
    }
    if (kept == NULL) {
        pthread_mutex_unlock(&lock);
        give_back(&resource, is_idle);
        return;
    }
    resource.next = resources;
    *kept = resource;
    resources = kept;
    total_bytes += resource.bytes;
    announce();
    if (count++ == 0 && wake_service != NULL) {
        wake_service();
    }
    pthread_mutex_unlock(&lock);
}

void gpucoll_release_gpu_memory(const gpucoll_context_t *context, CUdeviceptr address, size_t bytes)
{
    hand_over((resource_t){NULL, context, GPU_MEMORY, address, bytes});
}

void gpucoll_release_pinned(const gpucoll_context_t *context, void *memory, size_t bytes)
{
    hand_over((resource_t){NULL, context, PINNED, (uint64_t)memory, bytes});
}

void gpucoll_release_registered(const gpucoll_context_t *context, void *memory, size_t bytes)
{
    hand_over((resource_t){NULL, context, REGISTERED, (uint64_t)memory, bytes});
}

void gpucoll_release_ipc(const gpucoll_context_t *context, CUdeviceptr address, size_t bytes)
{
    hand_over((resource_t){NULL, context, IPC, address, bytes});
}

void gpucoll_release_module(const gpucoll_context_t *context, CUmodule module)
{
    hand_over((resource_t){NULL, context, MODULE, (uint64_t)module, 0});
}

static void forget(resource_t *resource)
{
    if ((uintptr_t)resource - (uintptr_t)spares >= sizeof spares) {
        free(resource);
        return;
    }
    pthread_mutex_lock(&lock);
    resource->handle = 0;
    pthread_mutex_unlock(&lock);
}

static void drain(permission_t *permits)
{
    const gpucoll_context_t *refused = NULL;
    unsigned gone = 0;
    uint64_t bytes_gone = 0;

    pthread_mutex_lock(&lock);
    resource_t *taken = resources;
    resource_t **link = &taken;

    resources = NULL;
    pthread_mutex_unlock(&lock);
    for (resource_t *resource; (resource = *link) != NULL;) {
        if (resource->context == refused || !give_back(resource, permits)) {
            refused = resource->context;
            link = &resource->next;
            continue;
        }
        gone++;
        bytes_gone += resource->bytes;
        *link = resource->next;
        forget(resource);
    }
    pthread_mutex_lock(&lock);
    *link = resources;
    resources = taken;
    count -= gone;
    total_bytes -= bytes_gone;
    pthread_mutex_unlock(&lock);
}

void gpucoll_releases_retry(void)
{
    has_news = false;
    drain(is_idle_by_the_cheapest_means);
}

void gpucoll_releases_drain(void)
{
    if (atomic_load_explicit(&has_news, memory_order_relaxed)) {
        gpucoll_releases_retry();
    }
}

void gpucoll_releases_drain_after_window(void)
{
    drain(is_idle_as_a_window_ends);
}

void gpucoll_releases_make_way(void)
{
    drain(gpucoll_context_proves_idle);
}

void gpucoll_releases_poll(void)
{
    if (has_news_for_progress && atomic_exchange(&has_news_for_progress, false)) {
        gpucoll_source_release(&gpucoll_releases_source);
        drain(is_idle);
    }
}

static gpucoll_source_state_t poll_news(gpucoll_poll_mode_t mode)
{
    (void)mode;
    gpucoll_releases_poll();
    return GPUCOLL_SOURCE_IDLE;
}

gpucoll_source_t gpucoll_releases_source = {.poll = poll_news};

uint64_t gpucoll_releases_bytes(void)
{
    return total_bytes;
}

bool gpucoll_releases_exist(void)
{
    return count > 0;
}

void gpucoll_releases_on_first(void (*wake)(void))
{
    pthread_mutex_lock(&lock);
    wake_service = wake;
    pthread_mutex_unlock(&lock);
}

void gpucoll_releases_drain_in_background(bool may_release)
{
    if (may_release && count > 0) {
        drain(is_needed_and_stays_idle);
    }
    if (count > 0) {
        announce();
    }
}

void gpucoll_releases_close(void)
{
    drain(is_idle_at_last);
}

static bool has_resources_of(const gpucoll_context_t *context)
{
    pthread_mutex_lock(&lock);
    const resource_t *resource = resources;

    while (resource != NULL && resource->context != context) {
        resource = resource->next;
    }
    pthread_mutex_unlock(&lock);
    return resource != NULL;
}

bool gpucoll_release_context(const gpucoll_context_t *context)
{
    if (has_resources_of(context) || (context->witness != 0 && !is_idle_at_last(context))) {
        return false;
    }
    if (context->idle_probe != NULL) {
        gpucoll_idle_probe_unload(context->idle_probe);
    }
    if (context->module.handle != NULL) {
        call_driver(&(resource_t){.kind = MODULE, .handle = (uint64_t)context->module.handle});
    }
    if (context->witness != 0) {
        call_driver(&(resource_t){.kind = context->witness_is_on_gpu ? GPU_MEMORY : PINNED,
                                  .handle = context->witness});
    }
    if (context->all_work != NULL) {
        gpucoll_driver.cuEventDestroy(context->all_work);
    }
    return true;
}

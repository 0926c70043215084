#include "opal/mca/common/gpucoll/engine/nodes/berth.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "opal/mca/common/gpucoll/cuda/locality.h"
#include "opal/mca/common/gpucoll/cuda/release.h"

/* Out at once, for passing calls and again for persistent ones. */
enum { MOST_LARGE = 4, MOST_SMALL = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpucoll_berth_t *berths;

static size_t host_bytes(const gpucoll_berth_t *berth)
{
    return gpucoll_berth_pinned_bytes(berth->size) +
           (berth->wish.context == NULL ? gpucoll_berth_scratch_bytes(berth->size) : 0);
}

static void revoke_fifos(gpucoll_fifos_t *fifos)
{
    if (fifos->registration != NULL) {
        gpuproxy_registration_revoke(fifos->registration);
        fifos->registration = NULL;
    }
}

static void destroy(gpucoll_berth_t *berth)
{
    const gpucoll_context_t *context = berth->wish.context;

    revoke_fifos(&berth->on_host);
    revoke_fifos(&berth->on_gpu);
    if (context != NULL) {
        gpucoll_release_gpu_memory(context, berth->scratch,
                                   gpucoll_berth_scratch_bytes(berth->size));
        gpucoll_release_gpu_memory(context, berth->on_gpu.address,
                                   gpucoll_berth_fifo_bytes(berth->size));
    }
    if (berth->counters_on_gpu != 0) {
        gpucoll_release_registered(context, berth->counters, host_bytes(berth));
    } else if (berth->counters != NULL) {
        munmap(berth->counters, host_bytes(berth));
    }
    free(berth);
}

static gpucoll_status_t allocate_on_gpu(size_t bytes, uint64_t *address)
{
    CUdeviceptr allocated;

    GPUCOLL_TRY(GPUCOLL_CUDA(cuMemAlloc, &allocated, bytes));
    *address = allocated;
    return GPUCOLL_OK;
}

static gpucoll_status_t equip_for_kernels(gpucoll_berth_t *berth)
{
    CUdeviceptr mapped;

    gpucoll_locality_place_memory(berth->wish.context->device, berth->counters, host_bytes(berth));
    GPUCOLL_TRY(GPUCOLL_CUDA(cuMemHostRegister, berth->counters, host_bytes(berth),
                             CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    berth->counters_on_gpu = (uint64_t)berth->counters;
    GPUCOLL_TRY(GPUCOLL_CUDA(cuMemHostGetDevicePointer, &mapped, berth->counters, 0));
    berth->counters_on_gpu = mapped;
    return allocate_on_gpu(gpucoll_berth_scratch_bytes(berth->size), &berth->scratch);
}

static gpucoll_status_t build(gpucoll_berth_t *berth)
{
    void *memory =
        mmap(NULL, host_bytes(berth), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED) {
        return gpucoll_fail_no_memory();
    }
    berth->counters = memory;
    berth->on_host.address = (uint64_t)memory + GPUCOLL_LANE_DATA_OFFSET;
    if (berth->wish.context == NULL) {
        berth->scratch = (uint64_t)memory + gpucoll_berth_pinned_bytes(berth->size);
    } else {
        const gpucoll_visit_t visit = gpucoll_context_enter(berth->wish.context);
        const gpucoll_status_t status = equip_for_kernels(berth);

        gpucoll_context_leave(visit);
        GPUCOLL_TRY(status);
    }
    /* With the word before the slots, for flushes. The counters stay out of peers' reach. */
    return gpuproxy_register(berth->on_host.address - sizeof(uint64_t),
                             sizeof(uint64_t) + gpucoll_berth_fifo_bytes(berth->size), NULL, 0,
                             &berth->on_host.registration);
}

void gpucoll_berth_offer_flush(const gpucoll_berth_t *berth, gpuproxy_course_t *course)
{
    course->flush_registration = berth->on_host.registration;
    course->flush_address = berth->on_host.address - sizeof(uint64_t);
}

static gpucoll_status_t add_gpu_fifos(gpucoll_berth_t *berth)
{
    gpucoll_context_t *context = berth->wish.context;
    const size_t bytes = gpucoll_berth_fifo_bytes(berth->size);
    const char *why_not;

    if (berth->on_gpu.registration == NULL) {
        GPUCOLL_TRY(gpuproxy_gpudirect(context, &why_not));
        if (why_not != NULL) {
            return GPUCOLL_ERR_UNREACHABLE;
        }
        const gpucoll_visit_t visit = gpucoll_context_enter(context);
        const gpucoll_status_t status = allocate_on_gpu(bytes, &berth->on_gpu.address);

        gpucoll_context_leave(visit);
        GPUCOLL_TRY(status);
        GPUCOLL_TRY(gpuproxy_register(berth->on_gpu.address, bytes, context, 0,
                                      &berth->on_gpu.registration));
    }
    return gpuproxy_registration_status(berth->on_gpu.registration);
}

gpucoll_status_t gpucoll_berth_prepare(gpucoll_berth_t *berth)
{
    if (berth->ready) {
        return GPUCOLL_OK;
    }
    GPUCOLL_TRY(gpuproxy_registration_status(berth->on_host.registration));
    const gpucoll_status_t status = berth->wish.context != NULL ? add_gpu_fifos(berth) : GPUCOLL_OK;

    if (status == GPUCOLL_BUSY) {
        return status;
    }
    /* The FIFOs on the host serve as well. */
    if (status != GPUCOLL_OK) {
        revoke_fifos(&berth->on_gpu);
    }
    berth->ready = true;
    return GPUCOLL_OK;
}

static int count_out(gpucoll_berth_wish_t wish)
{
    int count = 0;

    for (const gpucoll_berth_t *berth = berths; berth != NULL; berth = berth->next) {
        count += berth->leased && berth->wish.large == wish.large && berth->wish.kept == wish.kept;
    }
    return count;
}

/* Needs the lock. False if the wish is refused; if not, it may have shrunk. */
static bool take_idle(gpucoll_berth_wish_t *wish, gpucoll_berth_t **found)
{
    wish->large = wish->large && count_out(*wish) < MOST_LARGE;
    if (!wish->needed && count_out(*wish) >= MOST_SMALL) {
        return false;
    }
    for (gpucoll_berth_t *berth = berths; berth != NULL && *found == NULL; berth = berth->next) {
        if (!berth->leased && berth->wish.context == wish->context &&
            berth->wish.large == wish->large) {
            berth->leased = true;
            berth->wish = *wish;
            *found = berth;
        }
    }
    return true;
}

gpucoll_berth_t *gpucoll_berth_find(gpucoll_berth_wish_t wish)
{
    gpucoll_berth_t *berth = NULL;

    pthread_mutex_lock(&lock);
    take_idle(&wish, &berth);
    pthread_mutex_unlock(&lock);
    return berth;
}

/* Needs the lock. A context that was reset took only their GPU memory with it. */
static void destroy_orphans(void)
{
    for (gpucoll_berth_t **link = &berths, *berth; (berth = *link) != NULL;) {
        if (berth->leased || berth->wish.context == NULL ||
            gpucoll_context_lives(berth->wish.context)) {
            link = &berth->next;
        } else {
            *link = berth->next;
            destroy(berth);
        }
    }
}

gpucoll_status_t gpucoll_berth_lease(gpucoll_berth_wish_t wish, gpucoll_berth_t **leased)
{
    gpucoll_berth_t *berth = NULL;

    pthread_mutex_lock(&lock);
    destroy_orphans();
    const bool granted = take_idle(&wish, &berth);
    const bool is_new = granted && berth == NULL && (berth = malloc(sizeof *berth)) != NULL;

    if (is_new) {
        *berth = (gpucoll_berth_t){.next = berths,
                                   .wish = wish,
                                   .size = wish.large ? GPUCOLL_LARGE_BERTH : GPUCOLL_SMALL_BERTH,
                                   .leased = true};
        berths = berth;
    }
    pthread_mutex_unlock(&lock);
    if (berth == NULL) {
        return granted
                   ? gpucoll_fail_no_memory()
                   : gpucoll_fail(GPUCOLL_ERR_NO_MEMORY,
                                  "%d calls across nodes hold their buffers already", MOST_SMALL);
    }
    const gpucoll_status_t status = is_new ? build(berth) : GPUCOLL_OK;

    if (status != GPUCOLL_OK) {
        gpucoll_berth_release(berth);
        return status;
    }
    *leased = berth;
    return GPUCOLL_OK;
}

void gpucoll_berth_release(gpucoll_berth_t *berth)
{
    const bool retires = berth->exposed || !berth->ready;
    gpucoll_berth_t **link = &berths;

    pthread_mutex_lock(&lock);
    berth->leased = false;
    while (retires && *link != berth) {
        link = &(*link)->next;
    }
    *link = retires ? berth->next : *link;
    pthread_mutex_unlock(&lock);
    if (retires) {
        destroy(berth);
    }
}

void gpucoll_berths_close(void)
{
    for (gpucoll_berth_t *berth; (berth = berths) != NULL; destroy(berth)) {
        berths = berth->next;
    }
}

#include "opal/mca/common/gpucoll/cuda/pinned.h"

#include <pthread.h>
#include <sys/mman.h>

#include "opal/mca/common/gpucoll/cuda/locality.h"
#include "opal/mca/common/gpucoll/cuda/release.h"

enum { MOST_BUFFERS = 4 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer {
    gpucoll_context_t *context; /* NULL: not made */
    void *memory;
    bool out;
} buffers[MOST_BUFFERS];

static void make(struct buffer *buffer, gpucoll_context_t *context)
{
    void *memory = mmap(NULL, GPUCOLL_STAGING_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED) {
        return;
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(context);

    gpucoll_locality_place_memory(context->device, memory, GPUCOLL_STAGING_BYTES);
    if (gpucoll_driver.cuMemHostRegister(memory, GPUCOLL_STAGING_BYTES,
                                         CU_MEMHOSTREGISTER_PORTABLE) == CUDA_SUCCESS) {
        *buffer = (struct buffer){context, memory, false};
    } else {
        munmap(memory, GPUCOLL_STAGING_BYTES);
    }
    gpucoll_context_leave(visit);
}

void *gpucoll_pinned_borrow(gpucoll_context_t *context)
{
    void *memory = NULL;

    pthread_mutex_lock(&lock);
    for (struct buffer *buffer = buffers; memory == NULL && buffer < buffers + MOST_BUFFERS;
         buffer++) {
        if (buffer->memory == NULL) {
            make(buffer, context);
        }
        if (buffer->context == context && !buffer->out) {
            buffer->out = true;
            memory = buffer->memory;
        }
    }
    pthread_mutex_unlock(&lock);
    return memory;
}

void gpucoll_pinned_return(void *memory)
{
    pthread_mutex_lock(&lock);
    for (int i = 0; i < MOST_BUFFERS; i++) {
        buffers[i].out &= buffers[i].memory != memory;
    }
    pthread_mutex_unlock(&lock);
}

void gpucoll_pinned_close(void)
{
    for (struct buffer *buffer = buffers;
         buffer < buffers + MOST_BUFFERS && buffer->context != NULL; buffer++) {
        gpucoll_release_registered(buffer->context, buffer->memory, GPUCOLL_STAGING_BYTES);
        *buffer = (struct buffer){0};
    }
}

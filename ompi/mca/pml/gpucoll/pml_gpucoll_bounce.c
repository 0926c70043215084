#include "ompi/mca/pml/gpucoll/pml_gpucoll_bounce.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "opal/mca/common/gpucoll/base/spinlock.h"

enum { CLASSES = 64, MOST_KEPT = 512, MOST_TOUCHED_BYTES = 64 << 20, MAPPED_CLASS = 17 };

typedef mca_pml_gpucoll_bounce_t bounce_t;

static gpucoll_spinlock_t lock;
static bounce_t *kept[CLASSES];
static size_t kept_count;
static size_t kept_bytes;

/* A huge page would make a notice cost 2 MiB, and malloc would have the system set all aside. */
static void *map(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (memory == MAP_FAILED) {
        return NULL;
    }
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    return memory;
}

static bounce_t *create(unsigned size_class)
{
    const size_t bytes = (size_t)1 << size_class;
    bounce_t *bounce = malloc(sizeof *bounce + (size_class < MAPPED_CLASS ? bytes : 0));

    if (bounce == NULL) {
        return NULL;
    }
    *bounce = (bounce_t){.data = size_class < MAPPED_CLASS ? bounce + 1 : map(bytes),
                         .size_class = size_class};
    if (bounce->data == NULL) {
        free(bounce);
        return NULL;
    }
    return bounce;
}

static void destroy(bounce_t *bounce)
{
    if (bounce->size_class >= MAPPED_CLASS) {
        munmap(bounce->data, (size_t)1 << bounce->size_class);
    }
    free(bounce);
}

bounce_t *mca_pml_gpucoll_bounce_take(size_t bytes)
{
    const unsigned size_class = 64 - (unsigned)__builtin_clzll((bytes - 1) | 1);

    gpucoll_spin_lock(&lock);
    bounce_t *bounce = kept[size_class];

    if (bounce != NULL) {
        kept[size_class] = bounce->next;
        kept_count--;
        kept_bytes -= bounce->touched;
    }
    gpucoll_spin_unlock(&lock);
    return bounce != NULL ? bounce : create(size_class);
}

void mca_pml_gpucoll_bounce_give_back(bounce_t *bounce)
{
    if (bounce == NULL) {
        return;
    }
    gpucoll_spin_lock(&lock);
    const bool keeps = kept_count < MOST_KEPT && kept_bytes + bounce->touched <= MOST_TOUCHED_BYTES;

    if (keeps) {
        bounce->next = kept[bounce->size_class];
        kept[bounce->size_class] = bounce;
        kept_count++;
        kept_bytes += bounce->touched;
    }
    gpucoll_spin_unlock(&lock);
    if (!keeps) {
        destroy(bounce);
    }
}

void mca_pml_gpucoll_bounces_close(void)
{
    for (unsigned size_class = 0; size_class < CLASSES; size_class++) {
        for (bounce_t *bounce; (bounce = kept[size_class]) != NULL; destroy(bounce)) {
            kept[size_class] = bounce->next;
        }
    }
    kept_count = kept_bytes = 0;
}

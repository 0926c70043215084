#include "ompi/mca/pml/gpucoll/pml_gpucoll_bounce.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "opal/mca/common/gpucoll/base/spinlock.h"

enum { CLASSES = 64, MOST_KEPT = 512, MOST_TOUCHED_BYTES = 64 << 20, MAPPED_CLASS = 17 };

typedef struct header {
    _Alignas(max_align_t) struct header *next;
    size_t touched;
    unsigned size_class; /* it has 2^size_class bytes */
} header_t;

static gpucoll_spinlock_t lock;
static header_t *kept[CLASSES];
static size_t kept_count;
static size_t kept_bytes;

static size_t length_of(unsigned size_class)
{
    return sizeof(header_t) + ((size_t)1 << size_class);
}

/* A huge page would make a notice cost 2 MiB, and malloc would have the system set all aside. */
static header_t *create(unsigned size_class)
{
    if (size_class < MAPPED_CLASS) {
        return malloc(length_of(size_class));
    }
    void *memory = mmap(NULL, length_of(size_class), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (memory == MAP_FAILED) {
        return NULL;
    }
    madvise(memory, length_of(size_class), MADV_NOHUGEPAGE);
    return memory;
}

static void destroy(header_t *header)
{
    if (header->size_class < MAPPED_CLASS) {
        free(header);
    } else {
        munmap(header, length_of(header->size_class));
    }
}

void *mca_pml_gpucoll_bounce_take(size_t bytes)
{
    const unsigned size_class = 64 - (unsigned)__builtin_clzll((bytes - 1) | 1);

    gpucoll_spin_lock(&lock);
    header_t *header = kept[size_class];

    if (header != NULL) {
        kept[size_class] = header->next;
        kept_count--;
        kept_bytes -= header->touched;
    }
    gpucoll_spin_unlock(&lock);
    if (header == NULL && (header = create(size_class)) != NULL) {
        *header = (header_t){.size_class = size_class};
    }
    return header != NULL ? header + 1 : NULL;
}

void mca_pml_gpucoll_bounce_give_back(void *bounce, size_t touched)
{
    header_t *header = (header_t *)bounce - 1;

    header->touched = MAX(header->touched, touched);
    gpucoll_spin_lock(&lock);
    const bool keeps = kept_count < MOST_KEPT && kept_bytes + header->touched <= MOST_TOUCHED_BYTES;

    if (keeps) {
        header->next = kept[header->size_class];
        kept[header->size_class] = header;
        kept_count++;
        kept_bytes += header->touched;
    }
    gpucoll_spin_unlock(&lock);
    if (!keeps) {
        destroy(header);
    }
}

void mca_pml_gpucoll_bounces_close(void)
{
    for (unsigned size_class = 0; size_class < CLASSES; size_class++) {
        for (header_t *header; (header = kept[size_class]) != NULL; destroy(header)) {
            kept[size_class] = header->next;
        }
    }
    kept_count = kept_bytes = 0;
}

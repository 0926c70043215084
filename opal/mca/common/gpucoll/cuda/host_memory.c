/*
 * The driver takes as long to disown a host address as Open MPI takes for a short broadcast, and
 * its answer cannot be kept: memory that is unmapped may come back as the GPU's. But the program's
 * static data, its heap and a thread's stack stay what they are.
 */
#include "opal/mca/common/gpucoll/cuda/host_memory.h"

#include <inttypes.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

/* The main stack has no fixed lower end, but nothing else is ever mapped this near to its top. */
enum { MOST_STACK_BYTES = 64 << 20, FIELD_OF_THE_HEAP = 47, STAT_BYTES = 2048 };

typedef struct range {
    uint64_t start;
    uint64_t bytes;
} range_t;

/* What sbrk(0) returns, without the system call that UCX's hooks make of that. */
extern void *__curbrk; /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static range_t static_data;
static uint64_t heap_start = UINT64_MAX;

static bool holds(range_t range, uint64_t address)
{
    return address - range.start < range.bytes;
}

static uint64_t heap_end(void)
{
    return (uint64_t)__atomic_load_n(&__curbrk, __ATOMIC_RELAXED);
}

/* The program comes first, and its last segment holds its variables. */
static int find_static_data(struct dl_phdr_info *program, size_t bytes, void *unused)
{
    (void)bytes;
    (void)unused;
    for (int i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &program->dlpi_phdr[i];

        if (segment->p_type == PT_LOAD) {
            static_data = (range_t){program->dlpi_addr + segment->p_vaddr, segment->p_memsz};
        }
    }
    return 1;
}

/* The second field is the program's name, in brackets. */
static void find_heap(void)
{
    char text[STAT_BYTES] = "";
    FILE *file = fopen("/proc/self/stat", "re");

    if (file == NULL) {
        return;
    }
    const char *field = fread(text, 1, sizeof text - 1, file) > 0 ? strrchr(text, ')') : NULL;

    fclose(file);
    for (int number = 2; field != NULL && number < FIELD_OF_THE_HEAP; number++) {
        field = strchr(field + 1, ' ');
    }
    const uint64_t start = field != NULL ? strtoumax(field, NULL, 10) : 0;

    /* An emulator or a sandbox may tell of another heap than the one that we have. */
    if (start != 0 && start <= heap_end() &&
        msync((void *)start, heap_end() - start, MS_ASYNC) == 0) {
        heap_start = start;
    }
}

__attribute__((constructor)) static void find_ranges(void)
{
    dl_iterate_phdr(find_static_data, NULL);
    find_heap();
}

static range_t find_stack(void)
{
    pthread_attr_t attributes;
    void *start = NULL;
    size_t bytes = 0;

    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &start, &bytes);
        pthread_attr_destroy(&attributes);
    }
    const uint64_t sure = MIN(bytes, MOST_STACK_BYTES);

    return (range_t){(uint64_t)start + bytes - sure, sure};
}

static bool is_on_stack(uint64_t address)
{
    static _Thread_local range_t stack = {.start = UINT64_MAX};

    if (stack.start == UINT64_MAX) {
        stack = find_stack();
    }
    return holds(stack, address);
}

bool gpucoll_is_host_memory(uint64_t address)
{
    return (address >= heap_start && address < heap_end()) || holds(static_data, address) ||
           is_on_stack(address) || gpucoll_pointer_is_host(address);
}

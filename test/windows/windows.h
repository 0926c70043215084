/* What the tests of windows share. */
#ifndef TEST_WINDOWS_H
#define TEST_WINDOWS_H

#include "ompi/mpiext/gpucoll/mpi-ext-gpucoll.h"
#include "test/support/support.h"

#define EXPECT(class, call) CHECK(error_class(call) == (class))

typedef enum { CREATED, ALLOCATED, ATTACHED, FLAVORS } flavor_t;

/* Its displacements count bytes from `starts`. An allocated one has no guard bytes. */
typedef struct window {
    MPI_Win handle;
    flavor_t flavor;
    buffer_t memory;
    MPI_Aint *starts; /* by rank */
} window_t;

/* The keys are "key=value" words, or NULL. An allocated window is in DEVICE or HOST memory. */
MPI_Info info_of(const char *keys);
window_t window_create(flavor_t flavor, kind_t kind, size_t bytes, const char *keys);
void window_write(const window_t *window, const void *contents);
void window_expect(const window_t *window, const void *contents);
void window_destroy(window_t *window);

void *random_bytes(uint64_t *state, size_t bytes);
void copy_bytes(void *to, const void *from, size_t bytes); /* between any kinds, and waits */
MPI_Group group_of(const int *ranks, int count);

#endif

/* Calls that libgpucoll-aware wraps, compared with the same calls on host memory. */
#ifndef TEST_AWARE_AWARE_H
#define TEST_AWARE_AWARE_H

#include "test/support/calls.h"

/* Elements of a random type in two buffers, which start with the same random bytes. */
typedef struct twins {
    MPI_Datatype type;
    int count;
    buffer_t buffer;
    buffer_t host;
    void *address; /* for calls on `buffer` */
    void *host_address;
} twins_t;

twins_t twins_of(kind_t kind, MPI_Datatype type, int count, uint64_t *random); /* owns the type */
/* Of so many units, which is a multiple of 3. */
twins_t twins_draw(kind_t kind, MPI_Datatype unit, int units, uint64_t *random);
void twins_expect_equal(const twins_t *twins); /* in the gaps too */
void twins_destroy(const twins_t *twins);      /* expects that first */

MPI_Datatype padded_struct(void);
MPI_File open_scratch_file(void); /* collective; it is empty, and deleted when it is closed */

#endif

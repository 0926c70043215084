/* What the tests of sends and receives share. */
#ifndef TEST_MESSAGES_H
#define TEST_MESSAGES_H

#include "test/support/calls.h"

#define WORLD MPI_COMM_WORLD

/* Lengths at which a message changes its way. */
enum { NOTICE_BYTES = 61, EAGER_BYTES = 8 << 10, LONG_BYTES = 300 << 10 };

/* data.c: bytes that depend on a seed. The caller frees them. */
void *bytes_draw(uint64_t seed, size_t bytes);
buffer_t filled(kind_t kind, size_t bytes, uint64_t seed);
void expect_filled(const buffer_t *buffer, uint64_t seed);
int bytes_in(const MPI_Status *status);
/* From rank 0 to rank 1, in blocking calls. */
void pass_message(kind_t from, kind_t to, size_t bytes, MPI_Comm comm);

#endif

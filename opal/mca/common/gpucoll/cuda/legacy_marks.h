/*
 * Marks places in a context's legacy default stream, and tells without waiting how far that stream
 * has got. Marks count up from 1. There is no lock: one thread uses them at a time.
 */
#ifndef GPUCOLL_CUDA_LEGACY_MARKS_H
#define GPUCOLL_CUDA_LEGACY_MARKS_H

#include "opal/mca/common/gpucoll/cuda/queue.h"

/* Starts zeroed but for the context. */
typedef struct gpucoll_legacy_marks {
    gpucoll_context_t *context;
    uint64_t made;
    uint64_t passed;

    /* Private. */
    uint64_t origin;               /* the mark before that of the first event */
    gpucoll_cuda_event_t **events; /* a ring, which grows while the stream is busy */
    size_t capacity;
} gpucoll_legacy_marks_t;

/* Needs the context to be current. Afterwards `made` follows all work that is there now. */
gpucoll_status_t gpucoll_legacy_marks_add(gpucoll_legacy_marks_t *marks);
/* Brings `passed` up to date. After a failure all count as passed. */
gpucoll_status_t gpucoll_legacy_marks_test(gpucoll_legacy_marks_t *marks);
void gpucoll_legacy_marks_close(gpucoll_legacy_marks_t *marks);

#endif

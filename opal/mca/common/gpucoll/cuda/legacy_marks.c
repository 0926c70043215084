#include "opal/mca/common/gpucoll/cuda/legacy_marks.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 256 };

static gpucoll_cuda_event_t **event_of(gpucoll_legacy_marks_t *marks, uint64_t mark)
{
    return &marks->events[(mark - marks->origin - 1) & (marks->capacity - 1)];
}

static gpucoll_status_t query(gpucoll_legacy_marks_t *marks, uint64_t mark)
{
    return GPUCOLL_CUDA(cuEventQuery, (*event_of(marks, mark))->handle);
}

/* Asking is slow, and the latest mark usually answers for all. */
gpucoll_status_t gpucoll_legacy_marks_test(gpucoll_legacy_marks_t *marks)
{
    if (marks->passed == marks->made) {
        return GPUCOLL_OK;
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(marks->context);
    const gpucoll_status_t status = query(marks, marks->made);

    if (status != GPUCOLL_BUSY) {
        marks->origin = marks->passed = marks->made;
    }
    while (marks->passed + 1 < marks->made && query(marks, marks->passed + 1) == GPUCOLL_OK) {
        marks->passed++;
    }
    gpucoll_context_leave(visit);
    return status == GPUCOLL_BUSY ? GPUCOLL_OK : status;
}

static gpucoll_status_t make_room(gpucoll_legacy_marks_t *marks)
{
    GPUCOLL_TRY(gpucoll_legacy_marks_test(marks));
    if (marks->made - marks->passed < marks->capacity) {
        return GPUCOLL_OK;
    }
    const size_t capacity = marks->capacity > 0 ? 2 * marks->capacity : FIRST_CAPACITY;
    gpucoll_cuda_event_t **events = calloc(capacity, sizeof(gpucoll_cuda_event_t *));

    if (events == NULL) {
        return gpucoll_fail_no_memory();
    }
    for (size_t i = 0; i < marks->capacity; i++) {
        events[i] = *event_of(marks, marks->passed + 1 + i);
    }
    free(marks->events);
    marks->events = events;
    marks->capacity = capacity;
    marks->origin = marks->passed;
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_legacy_marks_add(gpucoll_legacy_marks_t *marks)
{
    GPUCOLL_TRY(marks->made - marks->passed == marks->capacity ? make_room(marks) : GPUCOLL_OK);
    gpucoll_cuda_event_t **event = event_of(marks, marks->made + 1);

    GPUCOLL_TRY(*event == NULL ? gpucoll_cuda_event_take(marks->context, event) : GPUCOLL_OK);
    GPUCOLL_TRY(gpucoll_driver_status(gpucoll_legacy_record((*event)->handle), "cuEventRecord"));
    marks->made++;
    return GPUCOLL_OK;
}

void gpucoll_legacy_marks_close(gpucoll_legacy_marks_t *marks)
{
    for (size_t i = 0; i < marks->capacity && marks->events[i] != NULL; i++) {
        gpucoll_cuda_event_give_back(marks->events[i]);
    }
    free(marks->events);
}

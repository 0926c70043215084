#include "opal/mca/common/gpucoll/cuda/legacy_marks.h"

static gpucoll_cuda_event_t **event_of(gpucoll_legacy_marks_t *marks, uint64_t mark)
{
    return &marks->events[(mark - marks->origin - 1) % GPUCOLL_LEGACY_MARKS];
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

gpucoll_status_t gpucoll_legacy_marks_add(gpucoll_legacy_marks_t *marks)
{
    if (marks->made - marks->passed == GPUCOLL_LEGACY_MARKS) {
        GPUCOLL_TRY(gpucoll_legacy_marks_test(marks));
    }
    const uint64_t mark = marks->made + (marks->made - marks->passed < GPUCOLL_LEGACY_MARKS);
    gpucoll_cuda_event_t **event = event_of(marks, mark);

    GPUCOLL_TRY(*event == NULL ? gpucoll_cuda_event_take(marks->context, event) : GPUCOLL_OK);
    GPUCOLL_TRY(gpucoll_driver_status(gpucoll_legacy_record((*event)->handle), "cuEventRecord"));
    marks->made = mark;
    return GPUCOLL_OK;
}

void gpucoll_legacy_marks_close(gpucoll_legacy_marks_t *marks)
{
    for (int i = 0; i < GPUCOLL_LEGACY_MARKS && marks->events[i] != NULL; i++) {
        gpucoll_cuda_event_give_back(marks->events[i]);
    }
}

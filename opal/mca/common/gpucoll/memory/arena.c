#include "opal/mca/common/gpucoll/memory/arena.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { LANES_IN_ONE_PLACE = 3 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpucoll_lane_t *lanes;

gpucoll_status_t gpucoll_lane_wipe(gpucoll_lane_t *lane, const gpucoll_queue_t *queue)
{
    if (lane->segment.memory != NULL) {
        memset(lane->segment.memory, 0, GPUCOLL_LANE_BULK_OFFSET);
    } else {
        GPUCOLL_TRY(gpucoll_queue_clear(queue, lane->region.address, GPUCOLL_LANE_BULK_OFFSET));
    }
    lane->mark = 0;
    return GPUCOLL_OK;
}

static gpucoll_status_t allocate_on_host(gpucoll_lane_t *lane)
{
    GPUCOLL_TRY(gpucoll_segment_create(&lane->segment, GPUCOLL_LANE_BYTES));
    lane->region = (gpucoll_region_t){lane->segment.id, (uint64_t)lane->segment.memory};
    return GPUCOLL_OK;
}

static gpucoll_status_t allocate_on_gpu(gpucoll_lane_t *lane, const gpucoll_queue_t *queue)
{
    const gpucoll_visit_t visit = gpucoll_context_enter(queue->context);
    gpucoll_allocation_t allocation;
    CUdeviceptr address;
    gpucoll_status_t status = GPUCOLL_CUDA(cuMemAlloc, &address, GPUCOLL_LANE_BYTES);

    if (status == GPUCOLL_OK) {
        gpucoll_pointer_classify(address, &allocation);
        lane->context = queue->context;
        lane->region = (gpucoll_region_t){allocation.id, address};
        status = gpucoll_lane_wipe(lane, queue);
        if (status != GPUCOLL_OK) {
            gpucoll_driver.cuMemFree(address);
        }
    }
    gpucoll_context_leave(visit);
    return status;
}

static gpucoll_status_t add(const gpucoll_queue_t *queue, gpucoll_lane_t **added)
{
    gpucoll_lane_t *lane = calloc(1, sizeof *lane);

    if (lane == NULL) {
        return gpucoll_fail_no_memory();
    }
    const gpucoll_status_t status =
        queue != NULL ? allocate_on_gpu(lane, queue) : allocate_on_host(lane);
    if (status != GPUCOLL_OK) {
        free(lane);
        return status;
    }
    lane->next = lanes;
    lanes = lane;
    *added = lane;
    return GPUCOLL_OK;
}

static gpucoll_status_t find_or_add(const gpucoll_queue_t *queue, bool kept, gpucoll_lane_t **found)
{
    const gpucoll_context_t *context = queue != NULL ? queue->context : NULL;
    gpucoll_lane_t *idle = NULL;
    int count = 0;
    int kept_count = 0;

    for (gpucoll_lane_t *lane = lanes; lane != NULL; lane = lane->next) {
        if (lane->context == context) {
            idle = lane->leased ? idle : lane;
            kept_count += lane->kept;
            count++;
        }
    }
    if (kept && kept_count == LANES_IN_ONE_PLACE - 1) {
        return gpucoll_fail(GPUCOLL_ERR_NO_MEMORY, "at most %d operations can keep their scratch",
                            kept_count);
    }
    if (idle != NULL) {
        *found = idle;
        return GPUCOLL_OK;
    }
    return count < LANES_IN_ONE_PLACE ? add(queue, found) : GPUCOLL_BUSY;
}

gpucoll_status_t gpucoll_lane_lease(const gpucoll_queue_t *queue, bool kept, gpucoll_lane_t **lane)
{
    pthread_mutex_lock(&lock);
    const gpucoll_status_t status = find_or_add(queue, kept, lane);
    if (status == GPUCOLL_OK) {
        (*lane)->leased = true;
        (*lane)->kept = kept;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void gpucoll_lane_release(gpucoll_lane_t *lane)
{
    pthread_mutex_lock(&lock);
    lane->leased = false;
    lane->kept = false;
    pthread_mutex_unlock(&lock);
}

void gpucoll_arena_close(void)
{
    for (gpucoll_lane_t *lane; (lane = lanes) != NULL; free(lane)) {
        lanes = lane->next;
        if (lane->context == NULL) {
            gpucoll_segment_destroy(&lane->segment);
        } else if (gpucoll_context_lives(lane->context)) {
            const gpucoll_visit_t visit = gpucoll_context_enter(lane->context);
            gpucoll_driver.cuMemFree(lane->region.address);
            gpucoll_context_leave(visit);
        }
    }
}

#include "opal/mca/common/gpucoll/memory/arena.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "opal/mca/common/gpucoll/cuda/locality.h"
#include "opal/mca/common/gpucoll/cuda/release.h"

enum { LANES_IN_ONE_PLACE = 3 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpucoll_lane_t *lanes;

gpucoll_status_t gpucoll_lane_wipe(gpucoll_lane_t *lane, const gpucoll_queue_t *queue)
{
    const size_t bytes =
        lane->contents == GPUCOLL_PLAIN_DATA ? GPUCOLL_LANE_DATA_OFFSET : GPUCOLL_LANE_BYTES;

    if (lane->segment.memory != NULL) {
        memset(lane->segment.memory, 0, bytes);
    } else {
        GPUCOLL_TRY(gpucoll_queue_clear(queue, lane->region.address, bytes));
    }
    lane->mark = 0;
    lane->littered = false;
    return GPUCOLL_OK;
}

static gpucoll_status_t allocate_on_host(gpucoll_lane_t *lane, const gpucoll_context_t *near)
{
    GPUCOLL_TRY(gpucoll_segment_create(&lane->segment, GPUCOLL_LANE_BYTES));
    if (near != NULL) {
        gpucoll_locality_place_memory(near->device, lane->segment.memory, GPUCOLL_LANE_BYTES);
    }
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
        status = gpucoll_driver_status(allocation.refusal, "cuPointerGetAttributes");
        status = status == GPUCOLL_OK ? gpucoll_lane_wipe(lane, queue) : status;
        if (status != GPUCOLL_OK) {
            gpucoll_release_gpu_memory(queue->context, address, GPUCOLL_LANE_BYTES);
        }
    }
    gpucoll_context_leave(visit);
    return status;
}

static gpucoll_status_t add(const gpucoll_lane_wish_t *wish, gpucoll_lane_t **added)
{
    gpucoll_lane_t *lane = calloc(1, sizeof *lane);

    if (lane == NULL) {
        return gpucoll_fail_no_memory();
    }
    const gpucoll_status_t status = wish->queue != NULL ? allocate_on_gpu(lane, wish->queue)
                                                        : allocate_on_host(lane, wish->near);
    if (status != GPUCOLL_OK) {
        free(lane);
        return status;
    }
    lane->next = lanes;
    lanes = lane;
    *added = lane;
    return GPUCOLL_OK;
}

/* It makes another lane sooner than change one's contents, which would cost a wipe each time.
 */
static gpucoll_status_t find_or_add(const gpucoll_lane_wish_t *wish, gpucoll_lane_t **found)
{
    const gpucoll_context_t *context = wish->queue != NULL ? wish->queue->context : NULL;
    gpucoll_lane_t *idle = NULL;
    gpucoll_lane_t *alike = NULL;
    int count = 0;

    for (gpucoll_lane_t *lane = lanes; lane != NULL; lane = lane->next) {
        if (lane->context == context && !lane->forsaken) {
            idle = lane->leased ? idle : lane;
            alike = idle == lane && lane->contents == wish->contents ? lane : alike;
            count++;
        }
    }
    if (alike == NULL && count < LANES_IN_ONE_PLACE) {
        return add(wish, found);
    }
    *found = alike != NULL ? alike : idle;
    return *found != NULL ? GPUCOLL_OK : GPUCOLL_BUSY;
}

gpucoll_status_t gpucoll_lane_lease(const gpucoll_lane_wish_t *wish, gpucoll_lane_t **leased)
{
    gpucoll_lane_t *lane = NULL;

    pthread_mutex_lock(&lock);
    const gpucoll_status_t status = find_or_add(wish, &lane);

    if (status == GPUCOLL_OK) {
        lane->leased = true;
        lane->littered = wish->contents != GPUCOLL_PLAIN_DATA &&
                         (lane->littered || lane->contents != wish->contents);
        lane->contents = wish->contents;
        *leased = lane;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void gpucoll_lane_release(gpucoll_lane_t *lane)
{
    pthread_mutex_lock(&lock);
    lane->leased = false;
    pthread_mutex_unlock(&lock);
}

void gpucoll_lane_forsake(gpucoll_lane_t *lane)
{
    pthread_mutex_lock(&lock);
    lane->forsaken = true;
    pthread_mutex_unlock(&lock);
}

void gpucoll_arena_close(void)
{
    for (gpucoll_lane_t *lane; (lane = lanes) != NULL; free(lane)) {
        lanes = lane->next;
        if (lane->context == NULL) {
            gpucoll_segment_destroy(&lane->segment);
        } else {
            gpucoll_release_gpu_memory(lane->context, lane->region.address, GPUCOLL_LANE_BYTES);
        }
    }
}

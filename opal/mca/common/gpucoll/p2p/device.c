#include "opal/mca/common/gpucoll/p2p/device.h"

#include <stdlib.h>

#include "opal/mca/common/gpucoll/base/clock.h"
#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/memory/reserve.h"
#include "opal/mca/common/gpucoll/p2p/pending.h"

enum { PAGES = 256, PAGE_BYTES = 128 << 10, SCRATCH_BYTES = PAGES * PAGE_BYTES };

static gpucoll_p2p_device_t *devices;

gpucoll_p2p_device_t *gpucoll_p2p_device_of(gpucoll_context_t *context)
{
    gpucoll_p2p_device_t *device = devices;

    while (device != NULL && device->context != context) {
        device = device->next;
    }
    if (device == NULL) {
        device = gpucoll_vital_calloc(1, sizeof *device);
        device->context = device->legacy.context = device->copies.context = context;
        device->copies.is_pinned = true;
        TAILQ_INIT(&device->behind_legacy);
        TAILQ_INIT(&device->queued_receives);
        TAILQ_INIT(&device->active[false]);
        TAILQ_INIT(&device->active[true]);
        device->next = devices;
        devices = device;
    }
    return device;
}

gpucoll_p2p_device_t *gpucoll_p2p_first_device(void)
{
    return devices;
}

void gpucoll_p2p_devices_close(void)
{
    for (gpucoll_p2p_device_t *device; (device = devices) != NULL; free(device)) {
        devices = device->next;
        gpucoll_copy_queue_close(&device->copies);
        gpucoll_legacy_marks_close(&device->legacy);
        gpucoll_release_gpu_memory(device->context, device->scratch.region.address, SCRATCH_BYTES);
    }
}

static void allocate_scratch(gpucoll_p2p_device_t *device)
{
    const gpucoll_visit_t visit = gpucoll_context_enter(device->context);
    gpucoll_allocation_t allocation;
    CUdeviceptr address;

    if (gpucoll_driver.cuMemAlloc(&address, SCRATCH_BYTES) == CUDA_SUCCESS) {
        gpucoll_pointer_classify(address, &allocation);
        device->scratch = (gpucoll_pages_t){
            .region = {allocation.id, address}, .page_bytes = PAGE_BYTES, .count = PAGES};
    }
    gpucoll_context_leave(visit);
}

gpucoll_pages_t *gpucoll_p2p_device_scratch(gpucoll_p2p_device_t *device, int64_t now_ns)
{
    if (device->scratch.region.address == 0 &&
        (device->scratch_refused_ns == 0 || now_ns - device->scratch_refused_ns > GPUCOLL_SECOND)) {
        allocate_scratch(device);
        device->scratch_refused_ns = now_ns;
    }
    return device->scratch.region.address != 0 ? &device->scratch : NULL;
}

bool gpucoll_p2p_has_kernel(const gpucoll_p2p_op_t *op)
{
    return op->memory.memory_type == GPUCOLL_IN_DEVICE &&
           op->memory.context->module_status == GPUCOLL_OK;
}

void gpucoll_p2p_unmap(gpucoll_p2p_op_t *op)
{
    if (op->pieces.mapping.import != NULL) {
        gpucoll_import_release(op->pieces.mapping.import);
        op->pieces.mapping.import = NULL;
    }
}

gpucoll_status_t gpucoll_p2p_map(gpucoll_p2p_op_t *op, gpucoll_process_t owner,
                                 gpucoll_region_t region, bool is_scratch, uint64_t *address)
{
    gpucoll_peer_memory_t *mapping = &op->pieces.mapping;

    if (mapping->import == NULL || mapping->region.id != region.id) {
        gpucoll_peer_memory_t next = {.region = region, .owner = owner, .is_scratch = is_scratch};

        GPUCOLL_TRY(
            gpucoll_imports_acquire(op->memory.context, &(gpucoll_peer_memory_t *){&next}, 1));
        gpucoll_p2p_unmap(op);
        *mapping = next;
    }
    *address = mapping->address + (region.address - mapping->region.address);
    return GPUCOLL_OK;
}

static void note_start(gpucoll_p2p_op_t *op, uint64_t mark)
{
    op->pieces.marks[op->pieces.started++ % GPUCOLL_P2P_PIECES] = mark;
}

void gpucoll_p2p_pass_piece(gpucoll_p2p_op_t *op)
{
    note_start(op, 0);
}

/* A copy that fails may take others of its batch along, so the device hears of it too. */
static void note_copy(gpucoll_p2p_op_t *op, gpucoll_status_t status)
{
    gpucoll_p2p_device_t *device = op->device;

    gpucoll_failure_record(&op->failure, status);
    gpucoll_failure_record(&device->failure, status);
    note_start(op, status == GPUCOLL_OK ? gpucoll_copy_queue_next_mark(&device->copies)
                                        : device->copies.marks + 1);
}

static gpucoll_copy_t copy_of(const gpucoll_p2p_op_t *op, const gpucoll_piece_t *piece,
                              uint64_t address)
{
    return (gpucoll_copy_t){&op->block, piece->start, piece->bytes, address, true, op->sends};
}

void gpucoll_p2p_copy_gpu_piece(gpucoll_p2p_op_t *op, const gpucoll_piece_t *piece,
                                uint64_t address, const gpucoll_strides_t *strides)
{
    gpucoll_copy_queue_t *copies = &op->device->copies;
    const gpucoll_copy_t copy = copy_of(op, piece, address);

    note_copy(op, gpucoll_p2p_has_kernel(op) ? gpucoll_copy_queue_repack(copies, &copy, strides)
                                             : gpucoll_copy_queue_add(copies, &copy));
}

/* The driver's copy needs no time slice, and a lone one is 2 to 4 us quicker than a kernel. */
static bool suits_kernel(const gpucoll_p2p_op_t *op)
{
    return op->block.layout != NULL ||
           !(op->pieces.is_time_sliced || gpucoll_p2p_pending.moving == 1);
}

/* Scratch that cannot be pinned is left to the driver too. */
void gpucoll_p2p_copy_host_piece(gpucoll_p2p_op_t *op, gpucoll_process_t owner,
                                 const gpucoll_piece_t *piece, uint64_t address)
{
    gpucoll_copy_queue_t *copies = &op->device->copies;
    gpucoll_copy_t copy = copy_of(op, piece, address);

    if (op->memory.context == NULL) {
        gpucoll_copy_on_host(&copy);
        gpucoll_p2p_pass_piece(op);
    } else if (gpucoll_p2p_map(op, owner, piece->region, true, &copy.host) == GPUCOLL_OK &&
               suits_kernel(op)) {
        gpucoll_p2p_copy_gpu_piece(op, piece, copy.host, NULL);
    } else {
        note_copy(op, op->pieces.is_time_sliced && !op->sends
                          ? gpucoll_copy_queue_add_as_rows(copies, &copy)
                          : gpucoll_copy_queue_add(copies, &copy));
    }
}

bool gpucoll_p2p_count_copied(gpucoll_p2p_op_t *op)
{
    gpucoll_p2p_pieces_t *pieces = &op->pieces;
    const uint32_t before = pieces->copied;

    while (pieces->copied != pieces->started &&
           gpucoll_copy_queue_has_reached(&op->device->copies,
                                          pieces->marks[pieces->copied % GPUCOLL_P2P_PIECES])) {
        pieces->copied++;
    }
    return pieces->copied != before;
}

static gpucoll_status_t launch_or_test(gpucoll_p2p_device_t *device)
{
    gpucoll_copy_queue_t *copies = &device->copies;

    GPUCOLL_TRY(gpucoll_failure_take(&device->failure));
    if (gpucoll_copy_queue_next_mark(copies) == device->mark) {
        const gpucoll_status_t status =
            gpucoll_copy_queue_test(copies, device->mark, &device->polls);

        return status == GPUCOLL_BUSY ? GPUCOLL_OK : status;
    }
    return gpucoll_copy_queue_mark(copies, &device->mark);
}

gpucoll_status_t gpucoll_p2p_device_flush(gpucoll_p2p_device_t *device)
{
    const gpucoll_status_t status = launch_or_test(device);

    gpucoll_copy_queue_rest(&device->copies);
    if (status != GPUCOLL_OK) {
        device->mark = ++device->copies.marks;
        gpucoll_copy_queue_close(&device->copies);
        device->copies.context = device->context;
    }
    return status;
}

void gpucoll_p2p_device_settle(gpucoll_p2p_device_t *device)
{
    if (device->copies.cuda != NULL) {
        gpucoll_queue_await(device->copies.cuda);
    }
}

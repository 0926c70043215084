#include "opal/mca/common/gpucoll/cuda/pointer.h"

#include <errno.h>
#include <stddef.h>
#include <sys/uio.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Before the program's cuInit a query fails, and rightly: all memory is the host's. */
static bool is_out_of_use(CUresult result)
{
    return result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_DEINITIALIZED;
}

/* For when the driver will not say. Calls on host memory must go on after a GPU has failed. */
GPUCOLL_OUT_OF_LINE static bool host_can_read(uint64_t address)
{
    char byte;

    return process_vm_readv(getpid(), &(struct iovec){&byte, 1}, 1,
                            &(struct iovec){(void *)address, 1}, 1, 0) == 1 ||
           errno != EFAULT;
}

static CUresult ask(unsigned count, CUpointer_attribute *names, void **values, uint64_t address)
{
    return gpucoll_driver.cuPointerGetAttributes != NULL
               ? gpucoll_driver.cuPointerGetAttributes(count, names, values, address)
               : CUDA_ERROR_NOT_INITIALIZED;
}

/* Memory with no context is a pool's or VMM's. The range of the latter is its reservation. */
GPUCOLL_OUT_OF_LINE static void classify_contextless(uint64_t address,
                                                     gpucoll_allocation_t *allocation)
{
    CUmemoryPool pool = NULL;
    uint64_t handle_types = 0;
    uint64_t base = 0;
    size_t bytes = 0;
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
        CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    void *values[] = {&pool, &handle_types, &base, &bytes};

    if (ask(COUNT(names), names, values, address) != CUDA_SUCCESS || pool != NULL || bytes == 0) {
        return;
    }
    allocation->base = base;
    allocation->bytes = bytes;
    if ((handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0) {
        allocation->kind = GPUCOLL_MEMORY_VMM;
    }
}

bool gpucoll_pointer_is_pageable(uint64_t address)
{
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void *value = &type;
    const CUresult result = ask(1, &name, &value, address);

    return result == CUDA_SUCCESS ? type == 0 : is_out_of_use(result);
}

bool gpucoll_pointer_is_host(uint64_t address)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED};
    unsigned type = 0;
    unsigned managed = 0;
    void *values[] = {&type, &managed};
    const CUresult result = ask(COUNT(names), names, values, address);

    return result == CUDA_SUCCESS ? type != CU_MEMORYTYPE_DEVICE && managed == 0
                                  : is_out_of_use(result) || host_can_read(address);
}

static inline void classify(uint64_t address, gpucoll_allocation_t *allocation)
{
    static CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                          CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                          CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                          CU_POINTER_ATTRIBUTE_CONTEXT,
                                          CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                          CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                          CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    unsigned type = 0;
    unsigned managed = 0;
    unsigned ipc_capable = 0;
    void *values[] = {&type,
                      &managed,
                      &ipc_capable,
                      &allocation->ordinal,
                      &allocation->context,
                      &allocation->id,
                      &allocation->base,
                      &allocation->bytes};

    *allocation = (gpucoll_allocation_t){0};
    const CUresult result = ask(COUNT(names), names, values, address);

    if (result != CUDA_SUCCESS && !is_out_of_use(result) && !host_can_read(address)) {
        *allocation = (gpucoll_allocation_t){
            .kind = GPUCOLL_MEMORY_PRIVATE, .refusal = result, .bytes = UINT64_MAX};
        return;
    }
    if (result != CUDA_SUCCESS || (type != CU_MEMORYTYPE_DEVICE && managed == 0)) {
        *allocation = (gpucoll_allocation_t){.kind = GPUCOLL_MEMORY_HOST,
                                             .pinned = type == CU_MEMORYTYPE_HOST};
        return;
    }
    allocation->kind =
        ipc_capable != 0 && managed == 0 ? GPUCOLL_MEMORY_IPC : GPUCOLL_MEMORY_PRIVATE;
    if (allocation->context == NULL && managed == 0) {
        classify_contextless(address, allocation);
    }
}

void gpucoll_pointer_classify(uint64_t address, gpucoll_allocation_t *allocation)
{
    classify(address, allocation);
}

/* Returns how many of the bytes exist, with those of the VMM mappings that follow. */
GPUCOLL_OUT_OF_LINE static uint64_t follow_mappings(uint64_t address, uint64_t bytes,
                                                    gpucoll_allocation_t *allocation)
{
    uint64_t end = allocation->base + allocation->bytes;

    while (end - address < bytes && allocation->context == NULL) {
        gpucoll_allocation_t next;
        CUmemGenericAllocationHandle handle;

        gpucoll_pointer_classify(end, &next);
        if (next.kind == GPUCOLL_MEMORY_HOST || next.base + next.bytes <= end ||
            gpucoll_driver.cuMemRetainAllocationHandle(&handle, (void *)end) != CUDA_SUCCESS) {
            break;
        }
        gpucoll_driver.cuMemRelease(handle);
        allocation->kind = GPUCOLL_MEMORY_PRIVATE;
        end = next.base + next.bytes;
    }
    return end - address < bytes ? end - address : bytes;
}

uint64_t gpucoll_span_classify(uint64_t address, uint64_t bytes, gpucoll_allocation_t *allocation)
{
    classify(address, allocation);
    return allocation->kind == GPUCOLL_MEMORY_HOST ||
                   allocation->base + allocation->bytes - address >= bytes
               ? bytes
               : follow_mappings(address, bytes, allocation);
}

bool gpucoll_allocation_lives(uint64_t address, uint64_t id)
{
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    uint64_t found = 0;
    void *value = &found;
    const CUresult result = ask(1, &name, &value, address);

    return result == CUDA_SUCCESS ? found == id : !is_out_of_use(result);
}

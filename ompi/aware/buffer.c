/* Where a call's data lies. */
#include "ompi/aware/aware.h"

#include <sys/param.h>

#include "opal/mca/common/gpucoll/cuda/host_memory.h"
#include "opal/mca/common/gpucoll/p2p/p2p.h"

static bool has_started_cuda(void)
{
    return gpucoll_driver.cuCtxGetCurrent(&(CUcontext){NULL}) != CUDA_ERROR_NOT_INITIALIZED;
}

bool gpucoll_aware_may_be_on_gpu(const gpucoll_aware_data_t *data)
{
    if (!gpucoll_p2p_is_open() || !gpucoll_aware_has_bytes(data)) {
        return false;
    }
    const opal_datatype_t *type = &data->type->super;
    const uint64_t address = (uint64_t)data->address;
    const int64_t to_last = (data->count - 1) * (type->ub - type->lb);

    /* Absolute addresses may name GPU memory between two pieces of the host's. */
    if (data->address == MPI_BOTTOM) {
        return has_started_cuda();
    }
    return !gpucoll_is_host_memory(address + (uint64_t)(type->true_lb + MIN(to_last, 0))) ||
           (!ompi_datatype_is_predefined(data->type) &&
            !gpucoll_is_host_memory(address + (uint64_t)(type->true_ub + MAX(to_last, 0) - 1)));
}

gpucoll_status_t gpucoll_aware_prepare(const gpucoll_aware_data_t *data,
                                       gpucoll_pack_buffer_t *buffer)
{
    return mca_common_gpucoll_block(data->address, (uint64_t)data->count, data->type,
                                    &buffer->block) == MPI_SUCCESS
               ? gpucoll_pack_prepare(buffer)
               : gpucoll_fail_no_memory();
}

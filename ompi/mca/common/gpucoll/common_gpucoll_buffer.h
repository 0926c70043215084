/* Tells host data from the rest without flattening its datatype. It needs the driver loaded. */
#ifndef MCA_COMMON_GPUCOLL_BUFFER_H
#define MCA_COMMON_GPUCOLL_BUFFER_H

#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include <sys/param.h>

#include "opal/mca/common/gpucoll/p2p/p2p.h"

static inline bool mca_common_gpucoll_may_be_on_gpu(const void *buffer, size_t count,
                                                    const ompi_datatype_t *datatype)
{
    const opal_datatype_t *type = &datatype->super;
    const uint64_t address = (uint64_t)buffer;

    if (count * type->size == 0) {
        return false;
    }
    /* Absolute addresses may name GPU memory between two pieces of the host's. */
    if (buffer == MPI_BOTTOM) {
        return gpucoll_driver.cuCtxGetCurrent(&(CUcontext){NULL}) != CUDA_ERROR_NOT_INITIALIZED;
    }
    if (ompi_datatype_is_predefined(datatype)) {
        return !gpucoll_p2p_is_on_host(address);
    }
    const int64_t to_last = (int64_t)(count - 1) * (type->ub - type->lb);

    return !gpucoll_p2p_is_on_host(address + (uint64_t)(type->true_lb + MIN(to_last, 0))) ||
           !gpucoll_p2p_is_on_host(address + (uint64_t)(type->true_ub + MAX(to_last, 0) - 1));
}

#endif

/* Where a call's data lies. */
#include "ompi/aware/aware.h"

#include "ompi/mca/common/gpucoll/common_gpucoll_buffer.h"

bool gpucoll_aware_may_be_on_gpu(const gpucoll_aware_data_t *data)
{
    return gpucoll_p2p_is_open() && gpucoll_aware_has_bytes(data) &&
           mca_common_gpucoll_may_be_on_gpu(data->address, (size_t)data->count, data->type);
}

gpucoll_status_t gpucoll_aware_prepare(const gpucoll_aware_data_t *data,
                                       gpucoll_pack_buffer_t *buffer)
{
    return mca_common_gpucoll_block(data->address, (uint64_t)data->count, data->type,
                                    &buffer->block) == MPI_SUCCESS
               ? gpucoll_pack_prepare(buffer)
               : gpucoll_fail_no_memory();
}

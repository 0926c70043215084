#include "opal/mca/common/gpucoll/pack/pack.h"

#include "opal/mca/common/gpucoll/cuda/legacy_wait.h"
#include "opal/mca/common/gpucoll/memory/copy_queue.h"

gpucoll_status_t gpucoll_pack_prepare(gpucoll_pack_buffer_t *buffer)
{
    GPUCOLL_TRY(gpucoll_block_locate(&buffer->block, &buffer->attributes));
    return gpucoll_legacy_await(buffer->attributes.context);
}

gpucoll_status_t gpucoll_pack_copy(const gpucoll_pack_buffer_t *buffer,
                                   const gpucoll_pack_buffer_t *packed, bool packs)
{
    const gpucoll_block_t *block = &buffer->block;
    const gpucoll_copy_t copy = {block, 0, block->bytes, packed->block.address, true, packs};
    gpucoll_copy_queue_t queue = {.context = buffer->attributes.context};
    const bool suits_kernel = block->layout != NULL && packed->attributes.context == queue.context;

    if (suits_kernel) {
        gpucoll_context_load_kernels_early(queue.context);
    }
    return gpucoll_copy_queue_finish(
        &queue, suits_kernel ? gpucoll_copy_queue_pack(&queue, &copy,
                                                       buffer->attributes.memory_type, copy.host)
                             : gpucoll_copy_queue_add(&queue, &copy));
}

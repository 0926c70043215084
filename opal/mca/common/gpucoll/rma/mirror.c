/* Lets a stock component's window take buffers in GPU memory, by way of a copy on the host. */
#include "opal/mca/common/gpucoll/engine/op.h"
#include "opal/mca/common/gpucoll/rma/rma.h"

gpucoll_status_t gpucoll_block_mirror(const gpucoll_block_t *block, gpucoll_context_t *context,
                                      uint64_t host, bool to_host)
{
    const gpucoll_copy_t copy = {
        .block = block, .bytes = block->bytes, .host = host, .to_host = to_host};

    GPUCOLL_TRY(gpucoll_legacy_await(context));
    return gpucoll_copy_now(context, &copy);
}

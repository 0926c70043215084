/* Blocking copies between a program's buffer and its packed data. Safe on any thread. */
#ifndef GPUCOLL_PACK_PACK_H
#define GPUCOLL_PACK_PACK_H

#include "opal/mca/common/gpucoll/memory/attributes.h"

/* With zeroed attributes it is in host memory, and needs no preparing. */
typedef struct gpucoll_pack_buffer {
    gpucoll_block_t block;
    gpucoll_memory_attributes_t attributes;
} gpucoll_pack_buffer_t;

/* Finds the block's attributes, and if it is on a GPU waits for the legacy default stream there. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_pack_prepare(gpucoll_pack_buffer_t *buffer);

/* `buffer` has a context. `packed` is contiguous, as long, and in any memory. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_pack_copy(const gpucoll_pack_buffer_t *buffer,
                                                  const gpucoll_pack_buffer_t *packed, bool packs);

#endif

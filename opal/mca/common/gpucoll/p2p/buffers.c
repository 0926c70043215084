#include "opal/mca/common/gpucoll/p2p/buffers.h"

#include "opal/mca/common/gpucoll/cuda/host_memory.h"
#include "opal/mca/common/gpucoll/memory/block2d.h"
#include "opal/mca/common/gpucoll/p2p/pending.h"

enum { REMEMBERED = 4 };

typedef struct known {
    uint64_t row;
    unsigned count;
    gpucoll_memory_attributes_t memories[REMEMBERED];
} known_t;

static _Atomic uint64_t row = 1;
static _Thread_local known_t known;

static bool holds(const gpucoll_memory_attributes_t *memory, gpucoll_span_t span)
{
    return gpucoll_span_holds((gpucoll_span_t){memory->allocation.base, memory->allocation.bytes},
                              span);
}

static const gpucoll_memory_attributes_t *find(gpucoll_span_t span)
{
    const known_t *own = &known;

    for (unsigned i = 0; own->row == row && i < own->count; i++) {
        if (holds(&own->memories[i], span)) {
            return &own->memories[i];
        }
    }
    return NULL;
}

void gpucoll_p2p_remember_buffer(const gpucoll_p2p_op_t *op)
{
    const gpucoll_span_t span = gpucoll_block_span(&op->block);
    known_t *own = &known;

    if (op->memory.memory_type != GPUCOLL_IN_DEVICE || find(span) != NULL ||
        !holds(&op->memory, span)) {
        return;
    }
    own->count = own->row == row ? own->count % REMEMBERED : 0;
    own->row = row;
    own->memories[own->count++] = op->memory;
}

void gpucoll_p2p_forget_buffers(void)
{
    row++;
}

bool gpucoll_p2p_is_on_host(uint64_t address)
{
    return (gpucoll_p2p_pending.count == 0 || find((gpucoll_span_t){address, 1}) == NULL) &&
           gpucoll_is_host_memory(address);
}

gpucoll_status_t gpucoll_p2p_locate(gpucoll_p2p_op_t *op)
{
    const gpucoll_memory_attributes_t *memory = find(gpucoll_block_span(&op->block));

    if (memory == NULL) {
        return gpucoll_block_locate(&op->block, &op->memory);
    }
    op->memory = *memory;
    return GPUCOLL_OK;
}

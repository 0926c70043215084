/* A seal finds damage, truncation and another component's bytes. It is no signature. */
#include "opal/mca/gpuproxy/ucx/gpuproxy_ucx.h"

#include <string.h>
#include <ucs/algorithm/crc.h>

static uint64_t seal_of(const void *sealed, size_t bytes)
{
    /* Peers that cut pieces of another size would overrun each other's buffers in UCX. */
    const uint32_t hash =
        ucs_crc32(UCX_PIECE_BYTES, (const char *)sealed + UCX_SEAL_BYTES, bytes - UCX_SEAL_BYTES);

    return (uint64_t)bytes << 32 | hash;
}

void ucx_seal(void *sealed, size_t bytes)
{
    memcpy(sealed, &(uint64_t){seal_of(sealed, bytes)}, UCX_SEAL_BYTES);
}

bool ucx_is_sealed(const void *sealed, size_t bytes)
{
    return bytes > UCX_SEAL_BYTES &&
           memcmp(sealed, &(uint64_t){seal_of(sealed, bytes)}, UCX_SEAL_BYTES) == 0;
}

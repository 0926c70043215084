/* A round trip by NCCL's send and receive. */
#include "contrib/bench/nccl_library.h"
#include "contrib/bench/windows/windows.h"

void nccl_trip(size_t bytes)
{
    nccl_round_trip(INPUT, OUTPUT, bytes);
}

#include "contrib/bench/network/network.h"

#include <string.h>
#include <sys/param.h>

enum { STREAM_BYTES = 96 << 20, MOST_PIECES = 2048 };

_Alignas(4096) char slots[2][SLOTS * LONGEST_PIECE];

stream_t stream_of(size_t piece)
{
    return (stream_t){piece, bench.simulated ? SLOTS + 1 : MIN(STREAM_BYTES / piece, MOST_PIECES)};
}

stream_t stream_of_round_trips(size_t piece)
{
    return (stream_t){piece, MIN(stream_of(piece).count, ROUND_TRIPS)};
}

static uint64_t word_at(int rank, size_t offset)
{
    return (offset + (size_t)rank + 1) * 0x9e3779b97f4a7c15U;
}

void stream_prepare(stream_t stream)
{
    for (size_t offset = 0; offset < SLOTS * stream.piece; offset += sizeof(uint64_t)) {
        *(uint64_t *)(slots[0] + offset) = word_at(bench.rank, offset);
    }
    memset(slots[1], 0xff, SLOTS * stream.piece); /* no piece's number */
}

char *stream_outgoing(stream_t stream, uint64_t number)
{
    return memcpy(slots[0] + number % SLOTS * stream.piece, &number, sizeof number);
}

char *stream_incoming(stream_t stream, uint64_t number)
{
    return slots[1] + number % SLOTS * stream.piece;
}

bool stream_arrived(stream_t stream)
{
    const int sender = partner();
    bool right = true;

    for (uint64_t number = stream.count - SLOTS; number < stream.count; number++) {
        const char *piece = stream_incoming(stream, number);

        right &= *(const uint64_t *)piece == number;
        for (const char *at = piece + sizeof number; at < piece + stream.piece;
             at += sizeof number) {
            right &= *(const uint64_t *)at == word_at(sender, (size_t)(at - slots[1]));
        }
    }
    return right;
}

double stream_gigabytes_per_second(stream_t stream, double seconds[TRIALS])
{
    const size_t bytes = stream.piece * stream.count * (size_t)(bench.size / 2);

    return 1e-9 * (double)bytes / bench_median(seconds, TRIALS);
}

double stream_microseconds_one_way(stream_t stream, double seconds[TRIALS])
{
    return 0.5e6 * bench_median(seconds, TRIALS) / (double)stream.count;
}

/* What the network gives and costs. A rank's partner is its counterpart in the job's other half. */
#ifndef BENCH_NETWORK_H
#define BENCH_NETWORK_H

#include "contrib/bench/bench.h"

enum { SLOTS = 8, LONGEST_PIECE = 4 << 20, TRIALS = 3, ROUND_TRIPS = 500 };

/* main.c */
int partner(void);
/* Returns how many bytes the partner gave. */
size_t trade(const void *mine, size_t bytes, void *theirs, size_t room);
void report(const char *what, const char *how, size_t bytes, double value, const char *unit,
            bool right);

/* slots.c: a stream of numbered pieces goes round a ring of slots at each end. */

typedef struct stream {
    size_t piece; /* bytes, in whole words */
    uint64_t count;
} stream_t;

/* The outgoing ring, then the incoming one. */
extern char slots[2][SLOTS * LONGEST_PIECE];

stream_t stream_of(size_t piece);
/* Short enough to go a piece at a time. */
stream_t stream_of_round_trips(size_t piece);
void stream_prepare(stream_t stream);
/* Writes the piece's number into its slot. */
char *stream_outgoing(stream_t stream, uint64_t number);
char *stream_incoming(stream_t stream, uint64_t number);
/* Whether the incoming ring holds the partner's last pieces. */
bool stream_arrived(stream_t stream);
/* In one direction, for all pairs together. */
double stream_gigabytes_per_second(stream_t stream, double seconds[TRIALS]);
double stream_microseconds_one_way(stream_t stream, double seconds[TRIALS]);

/* Each returns whether the results were right. */
bool measure_early(void);
bool measure_floor(void);
bool measure_puts(void);
bool measure_idle(void);

#endif

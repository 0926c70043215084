#include "opal/mca/common/gpucoll/observe/tally.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 64 }; /* far more than the strings in the code that name an algorithm */

/* A row is found by the name's address, so one algorithm may have several. */
static struct row {
    _Atomic(const char *) algorithm;
    _Atomic uint64_t sums[GPUCOLL_MEASURES];
} rows[GPUCOLL_FAMILIES][ROWS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(gpucoll_tally_t *) tallies;
static gpucoll_tally_t *free_tallies;

gpucoll_tally_t *gpucoll_tally_take(gpucoll_object_t communicator, bool overlaps)
{
    pthread_mutex_lock(&lock);
    gpucoll_tally_t *tally = free_tallies;

    if (tally != NULL) {
        free_tallies = tally->next_free;
    } else if ((tally = calloc(1, sizeof *tally)) != NULL) {
        tally->next = tallies;
        tallies = tally;
    }
    pthread_mutex_unlock(&lock);
    if (tally != NULL) {
        GPUCOLL_POKE(tally->handle, communicator.handle);
        GPUCOLL_POKE(tally->overlaps, overlaps);
        GPUCOLL_POKE(tally->name, communicator.name);
    }
    return tally;
}

void gpucoll_tally_give_back(gpucoll_tally_t *tally)
{
    GPUCOLL_POKE(tally->begun, 0);
    GPUCOLL_POKE(tally->ended, 0);
    tally->name = NULL;
    pthread_mutex_lock(&lock);
    tally->next_free = free_tallies;
    free_tallies = tally;
    pthread_mutex_unlock(&lock);
}

const gpucoll_tally_t *gpucoll_tally_first(void)
{
    return tallies;
}

static bool claims(struct row *row, const char *algorithm)
{
    const char *found = row->algorithm;

    return (found == NULL && atomic_compare_exchange_strong(&row->algorithm, &found, algorithm)) ||
           found == algorithm;
}

void gpucoll_totals_add(gpucoll_family_t family, const char *algorithm, uint64_t bytes,
                        uint64_t elapsed_ns)
{
    for (struct row *row = rows[family]; row < rows[family] + ROWS; row++) {
        if (claims(row, algorithm)) {
            row->sums[GPUCOLL_CALLS]++;
            row->sums[GPUCOLL_BYTES] += bytes;
            if (elapsed_ns > 0) {
                row->sums[GPUCOLL_NANOSECONDS] += elapsed_ns;
            }
            return;
        }
    }
}

static bool is_wanted(const char *algorithm, const char *wanted)
{
    return algorithm != NULL && (wanted == NULL || strcmp(algorithm, wanted) == 0);
}

uint64_t gpucoll_totals_read(gpucoll_family_t family, const char *algorithm,
                             gpucoll_measure_t measure)
{
    uint64_t total = 0;

    for (const struct row *row = rows[family]; row < rows[family] + ROWS; row++) {
        total += is_wanted(row->algorithm, algorithm) ? row->sums[measure] : 0;
    }
    if (family == GPUCOLL_OF_COLLECTIVES && measure != GPUCOLL_NANOSECONDS &&
        is_wanted(GPUCOLL_TALLY_ALGORITHM, algorithm)) {
        for (const gpucoll_tally_t *tally = tallies; tally != NULL; tally = tally->next) {
            total += measure == GPUCOLL_CALLS ? tally->calls : tally->bytes;
        }
    }
    return total;
}

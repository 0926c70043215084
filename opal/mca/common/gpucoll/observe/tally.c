#include "opal/mca/common/gpucoll/observe/tally.h"

#include <pthread.h>
#include <stdlib.h>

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

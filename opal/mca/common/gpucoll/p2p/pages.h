/*
 * Hands out runs of a scratch buffer's pages. A message that no receiver has claimed gets only the
 * first half, since it may stay for ever. So claimed ones always find room in the end.
 */
#ifndef GPUCOLL_P2P_PAGES_H
#define GPUCOLL_P2P_PAGES_H

#include "opal/mca/common/gpucoll/memory/region.h"

enum { GPUCOLL_MOST_PAGES = 1024 };

/* Starts zeroed but for the first three fields. It has no lock. */
typedef struct gpucoll_pages {
    gpucoll_region_t region;
    uint64_t page_bytes;
    unsigned count; /* a multiple of 128 */
    uint64_t taken[GPUCOLL_MOST_PAGES / 64];
} gpucoll_pages_t;

static inline uint64_t gpucoll_pages_longest_run(const gpucoll_pages_t *pages)
{
    return 64 * pages->page_bytes;
}

/* The run's address, or 0 if there is no room. */
uint64_t gpucoll_pages_take(gpucoll_pages_t *pages, uint64_t bytes, bool is_claimed);
void gpucoll_pages_give_back(gpucoll_pages_t *pages, uint64_t address, uint64_t bytes);

#endif

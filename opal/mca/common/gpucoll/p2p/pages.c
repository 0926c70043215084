#include "opal/mca/common/gpucoll/p2p/pages.h"

#include <sys/param.h>

static uint64_t run_of(uint64_t count)
{
    return UINT64_MAX >> (64 - count);
}

/* A bit for each page at which so many free ones start. */
static uint64_t starts_in(uint64_t taken, uint64_t count)
{
    uint64_t starts = ~taken;

    for (uint64_t length = 1; length < count; length += MIN(length, count - length)) {
        starts &= starts >> MIN(length, count - length);
    }
    return starts;
}

uint64_t gpucoll_pages_take(gpucoll_pages_t *pages, uint64_t bytes, bool is_claimed)
{
    const uint64_t count = howmany(bytes, pages->page_bytes);

    for (uint64_t word = pages->count / (is_claimed ? 64 : 128); word-- > 0;) {
        const uint64_t starts = starts_in(pages->taken[word], count);

        if (starts != 0) {
            const unsigned first = (unsigned)__builtin_ctzll(starts);

            pages->taken[word] |= run_of(count) << first;
            return pages->region.address + (64 * word + first) * pages->page_bytes;
        }
    }
    return 0;
}

void gpucoll_pages_give_back(gpucoll_pages_t *pages, uint64_t address, uint64_t bytes)
{
    const uint64_t page = (address - pages->region.address) / pages->page_bytes;

    pages->taken[page / 64] &= ~(run_of(howmany(bytes, pages->page_bytes)) << page % 64);
}

/*
 * Which of the program's allocations its peers may keep mapped between calls. A mapping is slow to
 * open and close, and keeps freed memory allocated. So an allocation is lent only once it has been
 * used enough to repay that, and only within a limit: 1/64 of its GPU's memory, and 1/8 of what is
 * free there. No result depends on any of this. Safe on any thread.
 */
#ifndef GPUCOLL_MEMORY_LOAN_H
#define GPUCOLL_MEMORY_LOAN_H

#include "opal/mca/common/gpucoll/cuda/context.h"

/* Whether peers may map a buffer. From GPUCOLL_LOAN_RECALLED on, why they may not. */
typedef enum gpucoll_loan {
    GPUCOLL_LOAN_KEPT,
    GPUCOLL_LOAN_FOR_THE_CALL,
    GPUCOLL_LOAN_RECALLED, /* they may still have it mapped */
    GPUCOLL_LOAN_TOO_FEW_USES,
    GPUCOLL_LOAN_OVER_LIMIT,
    GPUCOLL_LOAN_MEMORY_TIGHT,
    GPUCOLL_LOAN_PRIVATE,
    GPUCOLL_LOAN_IRREGULAR,
    GPUCOLL_LOAN_DISABLED,
} gpucoll_loan_t;

/* Whether peers have to close their mappings of it before the call is over. */
static inline bool gpucoll_loan_ends(gpucoll_loan_t loan)
{
    return loan == GPUCOLL_LOAN_FOR_THE_CALL || loan == GPUCOLL_LOAN_RECALLED;
}

/* For the report: why a buffer with that refusal was bounced. */
const char *gpucoll_loan_note(gpucoll_loan_t loan);

static inline uint64_t gpucoll_loan_limit(const gpucoll_context_t *context)
{
    return context->memory_bytes / 64;
}

/*
 * Begins a call on two allocations, where 0 is none. True if both are sure to be lent, which takes
 * no lock. Now and then it also asks how much of that GPU is free, and recalls what is now too
 * much.
 */
bool gpucoll_loans_renew(const gpucoll_context_t *context, uint64_t id, uint64_t other_id);

/*
 * If not, for each. A mapping would have saved this call the `share` of its own cost, and the
 * allocation is lent when those add up to 1. Loans that went unused meanwhile make room for it.
 */
gpucoll_loan_t gpucoll_loan_request(const gpucoll_context_t *context,
                                    const gpucoll_allocation_t *allocation, double share);

/* For the service thread. A peer is about to map it: returns whether it is lent. */
bool gpucoll_loan_grant(uint64_t id);
/* Not while the latest call is to end it: a message would race with that call's own closing. */
bool gpucoll_loan_is_over(uint64_t id);
/* Its peers have been told to close it. Until then it counts, even if it was recalled or freed. */
void gpucoll_loan_forget(uint64_t id);

void gpucoll_loans_close(void);

#endif

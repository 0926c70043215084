#include "opal/mca/common/gpucoll/memory/loan.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/param.h>

#include "kernels/scratch.h"
#include "opal/mca/common/gpucoll/base/clock.h"
#include "opal/mca/common/gpucoll/cuda/vmm_range.h"

/* The driver numbers allocations in turn. With a prime, every nth of them spreads evenly too. */
enum { SETS = 257, WAYS = 4, RECORDS = SETS * WAYS };
/* After so many without it, a mapping gives up its place in a full set. */
enum { IDLE_CALLS = 4 * RECORDS };
/* So eight ranks of one GPU can all replace what they have lent, before it is back. */
enum { FREE_BYTES_PER_LENT_BYTE = 8 };
/*
 * Asking for the free memory takes 5 us. A program that has just filled its GPU has made no call
 * for a while, so calls that follow each other closely need seldom ask.
 */
enum { PAUSE_NS = GPUCOLL_MS, CALLS_BETWEEN_REVIEWS = 4096 };

/* In the order in which a full set gives them up. */
typedef enum state { VACANT, EARNING, LENT, RECALLED } state_t;

typedef struct record {
    _Atomic uint64_t lent_id; /* 0 unless it is lent; only these three are used without the lock */
    _Atomic uint64_t last_call;
    _Atomic uint64_t base;
    state_t state;
    gpucoll_loan_t refusal;
    uint64_t id;
    uint64_t gpu;
    uint64_t bytes;
    double earned;
    uint64_t earning_since; /* a call's number */
    bool is_granted;        /* some peer has mapped it as a loan */
} record_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held across a driver call */
static record_t records[RECORDS];
static _Atomic uint64_t lent_bytes; /* on all GPUs */
static _Atomic uint64_t calls;      /* of which threads may lose a few */

const char *gpucoll_loan_note(gpucoll_loan_t loan)
{
    static const char *const refusals[] = {
        [GPUCOLL_LOAN_RECALLED] = "bounced: its mapping was taken back",
        [GPUCOLL_LOAN_TOO_FEW_USES] = "bounced: too few uses to repay mapping",
        [GPUCOLL_LOAN_OVER_LIMIT] = "bounced: over the limit for mapping",
        [GPUCOLL_LOAN_MEMORY_TIGHT] = "bounced: GPU memory is too tight to map",
        [GPUCOLL_LOAN_PRIVATE] = "bounced: memory that peers cannot map",
        [GPUCOLL_LOAN_IRREGULAR] = "bounced: an irregular datatype, or several allocations",
        [GPUCOLL_LOAN_DISABLED] = "bounced: mapping is off"};

    return refusals[loan];
}

static record_t *set_of(uint64_t id)
{
    return &records[id % SETS * WAYS];
}

static record_t *find_lent(uint64_t id)
{
    for (record_t *record = set_of(id); record < set_of(id) + WAYS; record++) {
        if (atomic_load_explicit(&record->lent_id, memory_order_relaxed) == id) {
            return record;
        }
    }
    return NULL;
}

static inline bool renew(uint64_t id, uint64_t call)
{
    record_t *record = id != 0 ? find_lent(id) : NULL;

    if (record != NULL) {
        atomic_store_explicit(&record->last_call, call, memory_order_relaxed);
    }
    return record != NULL || id == 0;
}

/* A driver that will not say gets no loans. */
static uint64_t spare_bytes(const gpucoll_context_t *context)
{
    const gpucoll_visit_t visit = gpucoll_context_enter(context);
    size_t free_bytes;
    size_t all_bytes;
    const CUresult result = gpucoll_driver.cuMemGetInfo(&free_bytes, &all_bytes);

    gpucoll_context_leave(visit);
    return result == CUDA_SUCCESS ? free_bytes / FREE_BYTES_PER_LENT_BYTE : 0;
}

/* The static functions from here on need the lock, unless they take it. */

static record_t *find(uint64_t id)
{
    for (record_t *record = set_of(id); record < set_of(id) + WAYS; record++) {
        if (record->state != VACANT && record->id == id) {
            return record;
        }
    }
    return NULL;
}

static void set_state(record_t *record, state_t state)
{
    lent_bytes += (state == LENT ? record->bytes : 0) - (record->state == LENT ? record->bytes : 0);
    record->lent_id = state == LENT ? record->id : 0;
    record->state = state;
}

static void recall(record_t *record)
{
    set_state(record, record->is_granted ? RECALLED : VACANT);
}

static uint64_t bytes_in(state_t state, uint64_t gpu)
{
    uint64_t bytes = 0;

    for (const record_t *record = records; record < records + RECORDS; record++) {
        bytes += record->state == state && record->gpu == gpu ? record->bytes : 0;
    }
    return bytes;
}

/* The least recently used go first. */
static void recall_down_to(uint64_t most_bytes, uint64_t gpu, uint64_t unused_since)
{
    for (uint64_t bytes = bytes_in(LENT, gpu); bytes > most_bytes;) {
        record_t *oldest = NULL;

        for (record_t *record = records; record < records + RECORDS; record++) {
            if (record->state == LENT && record->gpu == gpu && record->bytes > 0 &&
                record->last_call < (oldest != NULL ? oldest->last_call : unused_since)) {
                oldest = record;
            }
        }
        if (oldest == NULL) {
            return;
        }
        bytes -= oldest->bytes;
        recall(oldest);
    }
}

/* The service thread looks only at those that a peer has asked for. */
static void recall_freed(void)
{
    for (record_t *record = records; record < records + RECORDS; record++) {
        const uint64_t id = record->lent_id;

        if (id != 0 && !gpucoll_range_lives(record->base, id)) {
            pthread_mutex_lock(&lock);
            if (record->lent_id == id) {
                recall(record);
            }
            pthread_mutex_unlock(&lock);
        }
    }
}

static bool has_paused(void)
{
    static _Atomic int64_t latest_ns;
    const int64_t now_ns = gpucoll_now_ns();

    return now_ns - atomic_exchange_explicit(&latest_ns, now_ns, memory_order_relaxed) >= PAUSE_NS;
}

/* Returns whether it has recalled any. */
GPUCOLL_OUT_OF_LINE static bool review(const gpucoll_context_t *context, bool is_due)
{
    const uint64_t spare = has_paused() || is_due ? spare_bytes(context) : UINT64_MAX;

    if (lent_bytes <= spare) {
        return false;
    }
    pthread_mutex_lock(&lock);
    recall_down_to(spare, context->gpu, UINT64_MAX);
    pthread_mutex_unlock(&lock);
    return true;
}

bool gpucoll_loans_renew(const gpucoll_context_t *context, uint64_t id, uint64_t other_id)
{
    const uint64_t call = atomic_load_explicit(&calls, memory_order_relaxed) + 1;
    const bool is_due = call % CALLS_BETWEEN_REVIEWS == 0;

    atomic_store_explicit(&calls, call, memory_order_relaxed);
    const bool is_lent = renew(id, call);
    const bool are_lent = renew(other_id, call) && is_lent;

    /* Loans smaller than the scratch that would take their place are in no hurry. */
    return is_due || lent_bytes > GPUCOLL_SCRATCH_BYTES ? !review(context, is_due) && are_lent
                                                        : are_lent;
}

/* NULL if there is none to be had. */
static record_t *make_room_in_set(uint64_t id)
{
    record_t *chosen = set_of(id);

    for (record_t *record = chosen + 1; record < set_of(id) + WAYS; record++) {
        if (record->state != chosen->state ? record->state < chosen->state
                                           : record->last_call < chosen->last_call) {
            chosen = record;
        }
    }
    if (chosen->state == LENT && (!chosen->is_granted || chosen->last_call + IDLE_CALLS < calls)) {
        recall(chosen);
    }
    return chosen->state <= EARNING ? chosen : NULL;
}

static record_t *find_or_add(uint64_t gpu, const gpucoll_allocation_t *allocation)
{
    const uint64_t id = allocation->id;
    record_t *record = find(id);

    if (record == NULL && (record = make_room_in_set(id)) != NULL) {
        record->state = EARNING;
        record->id = id;
        record->gpu = gpu;
        record->base = allocation->base;
        record->bytes = allocation->bytes;
        record->is_granted = false;
        record->earned = 0;
        record->earning_since = 0;
        record->refusal = GPUCOLL_LOAN_TOO_FEW_USES;
    }
    return record;
}

/* One that is refused has to earn its next try. */
static void admit(record_t *record, const gpucoll_context_t *context, uint64_t spare, uint64_t call)
{
    const bool is_tight = spare < gpucoll_loan_limit(context);
    const uint64_t limit = is_tight ? spare : gpucoll_loan_limit(context);

    if (record->bytes <= limit) {
        recall_down_to(limit - record->bytes, record->gpu, record->earning_since);
    }
    if (record->bytes == 0 ||
        bytes_in(LENT, record->gpu) + bytes_in(RECALLED, record->gpu) + record->bytes <= limit) {
        set_state(record, LENT);
    }
    record->refusal = is_tight ? GPUCOLL_LOAN_MEMORY_TIGHT : GPUCOLL_LOAN_OVER_LIMIT;
    record->earned = 0;
    record->earning_since = call;
}

static gpucoll_loan_t loan_of(const record_t *record)
{
    if (record == NULL) {
        return GPUCOLL_LOAN_OVER_LIMIT;
    }
    if (record->state == EARNING) {
        return record->refusal;
    }
    return record->state == LENT ? GPUCOLL_LOAN_KEPT : GPUCOLL_LOAN_RECALLED;
}

/* Returns whether it has earned a loan. */
static bool earn(record_t *record, double share, uint64_t call)
{
    if (record == NULL || record->state != EARNING) {
        return false;
    }
    record->last_call = call;
    record->earned += share;
    /* One that a single call repays displaces nothing until it comes again. */
    if (record->earning_since == 0 && record->earned < 1) {
        record->earning_since = call;
    }
    return record->earned >= 1;
}

gpucoll_loan_t gpucoll_loan_request(const gpucoll_context_t *context,
                                    const gpucoll_allocation_t *allocation, double share)
{
    const uint64_t call = calls;

    if (allocation->bytes > gpucoll_loan_limit(context)) {
        return GPUCOLL_LOAN_OVER_LIMIT;
    }
    pthread_mutex_lock(&lock);
    record_t *record = find_or_add(context->gpu, allocation);

    if (earn(record, share, call)) {
        pthread_mutex_unlock(&lock);
        const uint64_t spare = spare_bytes(context);

        if (lent_bytes + allocation->bytes > MIN(spare, gpucoll_loan_limit(context))) {
            recall_freed();
        }
        pthread_mutex_lock(&lock);
        record = find(allocation->id);
        if (record != NULL && record->state == EARNING) {
            admit(record, context, spare, call);
        }
    }
    const gpucoll_loan_t loan = loan_of(record);

    pthread_mutex_unlock(&lock);
    return loan;
}

bool gpucoll_loan_grant(uint64_t id)
{
    pthread_mutex_lock(&lock);
    record_t *record = find_lent(id);

    if (record != NULL) {
        record->is_granted = true;
    }
    pthread_mutex_unlock(&lock);
    return record != NULL;
}

bool gpucoll_loan_is_over(uint64_t id)
{
    pthread_mutex_lock(&lock);
    const record_t *record = find(id);
    const bool is_over = record == NULL || record->state == EARNING ||
                         (record->state == RECALLED && record->last_call != calls);

    pthread_mutex_unlock(&lock);
    return is_over;
}

void gpucoll_loan_forget(uint64_t id)
{
    pthread_mutex_lock(&lock);
    record_t *record = find(id);

    if (record != NULL) {
        set_state(record, VACANT);
    }
    pthread_mutex_unlock(&lock);
}

void gpucoll_loans_close(void)
{
    for (record_t *record = records; record < records + RECORDS; record++) {
        set_state(record, VACANT);
    }
}

#include "opal/mca/common/gpucoll/team/board.h"

#include <stdio.h>
#include <string.h>

#include "opal/mca/common/gpucoll/memory/wire.h"

static unsigned stamp_of(uint64_t number, bool is_tentative)
{
    return (unsigned)number << 1 | is_tentative;
}

static void post(gpucoll_board_t *board, unsigned stamp, gpucoll_status_t status,
                 const char *explanation, const void *body, size_t bytes)
{
    gpucoll_seat_t *seat = gpucoll_board_seat(board, board->rank);
    const unsigned place = ++board->round % 2;

    if (status > GPUCOLL_BUSY) {
        snprintf(seat->explanations[place], GPUCOLL_MESSAGE_BYTES, "%s", explanation);
    }
    if (bytes > 0) {
        memcpy(seat->records[place].body, body, bytes);
    }
    seat->records[place].status = status;
    atomic_store_explicit(&seat->records[place].stamp, stamp, memory_order_release);
    board->stamp = stamp;
    board->seen = 0;
}

void gpucoll_board_post(gpucoll_board_t *board, gpucoll_status_t status, const char *explanation,
                        const void *body, size_t bytes)
{
    post(board, stamp_of(board->round + 1, false), status, explanation, body, bytes);
}

void gpucoll_board_post_tentative(gpucoll_board_t *board, uint64_t call, gpucoll_status_t status,
                                  const char *explanation, const void *body, size_t bytes)
{
    post(board, stamp_of(call, true), status, explanation, body, bytes);
}

/* Looks at every missing rank each time, so that their cache lines travel side by side. */
int gpucoll_board_missing(gpucoll_board_t *board)
{
    int first_missing = board->size;
    int missing = 0;

    for (int rank = board->size - 1; rank >= board->seen; rank--) {
        if (!gpucoll_board_has_posted(board, rank)) {
            first_missing = rank;
            missing++;
        } else {
            __builtin_prefetch(&gpucoll_board_record(board, rank)->body[GPUCOLL_RECORD_BYTES - 1]);
        }
    }
    board->seen = first_missing;
    return missing;
}

gpucoll_status_t gpucoll_board_verdict(const gpucoll_board_t *board)
{
    gpucoll_status_t verdict = GPUCOLL_OK;

    for (int rank = 0; rank < board->size; rank++) {
        const gpucoll_status_t status = gpucoll_board_record(board, rank)->status;
        if (status > GPUCOLL_BUSY) {
            gpucoll_explain_on_rank(
                gpucoll_board_name(board, rank),
                gpucoll_board_seat(board, rank)->explanations[board->round % 2]);
            return status;
        }
        verdict = status == GPUCOLL_BUSY ? status : verdict;
    }
    return verdict;
}

const gpucoll_record_t *gpucoll_board_next_record(const gpucoll_board_t *board, int rank)
{
    const unsigned next = board->round + 1;
    const gpucoll_record_t *record = &gpucoll_board_seat(board, rank)->records[next % 2];

    return atomic_load_explicit(&record->stamp, memory_order_acquire) == stamp_of(next, false)
               ? record
               : NULL;
}

bool gpucoll_board_peer_failed(const gpucoll_board_t *board)
{
    for (int rank = 0; rank < board->size; rank++) {
        const gpucoll_record_t *record = gpucoll_board_next_record(board, rank);

        if (record != NULL && record->status > GPUCOLL_BUSY) {
            return true;
        }
    }
    return false;
}

void gpucoll_board_break(const gpucoll_board_t *board, gpucoll_status_t status)
{
    gpucoll_seat_t *first = gpucoll_board_seat(board, 0);

    if (!atomic_exchange(&first->breakage_is_claimed, true)) {
        snprintf(first->breakage_explanation, GPUCOLL_MESSAGE_BYTES, "%s", gpucoll_explanation());
        first->breakage = status;
    }
}

gpucoll_status_t gpucoll_board_breakage(const gpucoll_board_t *board)
{
    const gpucoll_seat_t *first = gpucoll_board_seat(board, 0);

    return gpucoll_board_is_broken(board)
               ? gpucoll_fail(first->breakage, "%s", first->breakage_explanation)
               : GPUCOLL_OK;
}

gpucoll_status_t gpucoll_board_check(const gpucoll_board_t *board)
{
    GPUCOLL_TRY(gpucoll_board_breakage(board));
    for (int rank = 0; rank < board->size; rank++) {
        const gpucoll_seat_t *seat = gpucoll_board_seat(board, rank);
        const gpucoll_status_t status =
            gpucoll_wire_check(seat->process, gpucoll_board_name(board, rank));

        if (status != GPUCOLL_OK && !seat->has_left) {
            return status;
        }
    }
    return GPUCOLL_OK;
}

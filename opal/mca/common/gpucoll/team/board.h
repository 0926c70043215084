/*
 * Shared memory on which a node's ranks meet in rounds. In a round every rank posts one record and
 * reads everyone's. Records alternate between two places: nobody posts round n + 2 before all have
 * posted n + 1, by which time all are done with n.
 *
 * A tentative round is one that some rank may skip. It is then never complete, and the others take
 * it back. Its records bear the number of their call, so that none passes for a later one.
 */
#ifndef GPUCOLL_TEAM_BOARD_H
#define GPUCOLL_TEAM_BOARD_H

#include <stdatomic.h>

#include "opal/mca/common/gpucoll/memory/segment.h"
#include "opal/mca/common/gpucoll/plan/fabric.h"

enum { GPUCOLL_RECORD_BYTES = 120 };

typedef struct gpucoll_record {
    _Alignas(128) atomic_uint stamp;
    gpucoll_status_t status;
    _Alignas(8) unsigned char body[GPUCOLL_RECORD_BYTES];
} gpucoll_record_t;

typedef struct gpucoll_seat {
    gpucoll_record_t records[2];
    char explanations[2][GPUCOLL_MESSAGE_BYTES];
    gpucoll_process_t process;
    gpucoll_site_t site; /* as of the latest survey */
    /* Rank 0's alone are used. */
    atomic_uint told_round;             /* the last whose failure was shown */
    _Atomic(gpucoll_status_t) breakage; /* with which a rank has left the rounds for good */
    atomic_bool breakage_is_claimed;
    char breakage_explanation[GPUCOLL_MESSAGE_BYTES];
    /* Peers read these only in a failure. */
    _Alignas(128) atomic_bool at_work; /* its kernels may write their buffers */
    atomic_bool has_left;              /* in good order */
} gpucoll_seat_t;

typedef struct gpucoll_board {
    gpucoll_segment_t segment;
    int rank;
    int size;
    const int *names; /* as the roster has them */
    size_t sheet_bytes;
    unsigned round;
    unsigned stamp; /* of this round's records */
    int seen;       /* ranks below this have posted the round */
} gpucoll_board_t;

static inline int gpucoll_board_name(const gpucoll_board_t *board, int rank)
{
    return board->names != NULL ? board->names[rank] : rank;
}

static inline gpucoll_seat_t *gpucoll_board_seat(const gpucoll_board_t *board, int rank)
{
    return (gpucoll_seat_t *)board->segment.memory + rank;
}

/* Room for what does not fit a record. A rank has two, and changes them in turn. */
static inline void *gpucoll_board_sheet(const gpucoll_board_t *board, int rank, unsigned turn)
{
    return (char *)gpucoll_board_seat(board, board->size) +
           (2 * (size_t)rank + turn % 2) * board->sheet_bytes;
}

/* Valid from gpucoll_board_is_complete until our next post. */
static inline const gpucoll_record_t *gpucoll_board_record(const gpucoll_board_t *board, int rank)
{
    return &gpucoll_board_seat(board, rank)->records[board->round % 2];
}

/* Opens the next round. An error takes its explanation along, for all to show. */
void gpucoll_board_post(gpucoll_board_t *board, gpucoll_status_t status, const char *explanation,
                        const void *body, size_t bytes);

void gpucoll_board_post_tentative(gpucoll_board_t *board, uint64_t call, gpucoll_status_t status,
                                  const char *explanation, const void *body, size_t bytes);

static inline void gpucoll_board_take_back(gpucoll_board_t *board)
{
    board->round--;
}

static inline bool gpucoll_board_has_posted(const gpucoll_board_t *board, int rank)
{
    return atomic_load_explicit(&gpucoll_board_record(board, rank)->stamp, memory_order_acquire) ==
           board->stamp;
}

/* How many ranks have yet to post in this round. */
int gpucoll_board_missing(gpucoll_board_t *board);

static inline bool gpucoll_board_is_complete(gpucoll_board_t *board)
{
    return gpucoll_board_missing(board) == 0;
}

/* Of a complete round: the lowest rank's error, explained; else GPUCOLL_BUSY if any rank was. */
gpucoll_status_t gpucoll_board_verdict(const gpucoll_board_t *board);

/* A peer's in the round that we have yet to open, or NULL until it has posted that. */
const gpucoll_record_t *gpucoll_board_next_record(const gpucoll_board_t *board, int rank);
/* Whether one of those holds an error. */
bool gpucoll_board_peer_failed(const gpucoll_board_t *board);

static inline bool gpucoll_board_is_broken(const gpucoll_board_t *board)
{
    return gpucoll_board_seat(board, 0)->breakage != GPUCOLL_OK;
}

/* These three are safe on any thread. The first failure stays, with the latest explanation. */
void gpucoll_board_break(const gpucoll_board_t *board, gpucoll_status_t status);
/* GPUCOLL_OK, or that failure, explained. */
gpucoll_status_t gpucoll_board_breakage(const gpucoll_board_t *board);
/* The same, or else whether a rank has died. It costs a message for each. */
gpucoll_status_t gpucoll_board_check(const gpucoll_board_t *board);

#endif

/* Ranks that make calls in one order, and the means by which they agree on each. */
#ifndef GPUCOLL_TEAM_TEAM_H
#define GPUCOLL_TEAM_TEAM_H

#include "opal/mca/common/gpucoll/team/board.h"
#include "opal/mca/common/gpucoll/team/courier.h"
#include "opal/mca/common/gpucoll/team/fate.h"
#include "opal/mca/common/gpucoll/team/position.h"

typedef enum gpucoll_ballot {
    GPUCOLL_BALLOT_NONE,     /* a member lacks gpucoll, or differs */
    GPUCOLL_BALLOT_MESSAGES, /* they share no memory */
    GPUCOLL_BALLOT_BOARD,
} gpucoll_ballot_t;

enum { GPUCOLL_AGREEMENT_VALUES = 25 };

typedef struct gpucoll_roster {
    int rank;
    int size;
    int remote_size; /* 0 unless its calls go between two groups */
    gpucoll_ballot_t ballot;
    const char *why_no_board; /* static; for the report */
    bool host_only;           /* this rank asserts it; if all do, the team takes no ballot */
    bool device_only;         /* likewise; it stays set only if all assert it */
    bool shares_positions;    /* all its ranks that would share our board have a table of them */
    bool asks_first;  /* whether all have come and some may use a GPU, before it makes a board */
    const int *names; /* its ranks' numbers in messages, if it is part of a larger team */

    /*
     * Replaces each of GPUCOLL_AGREEMENT_VALUES values by its maximum over the team. It returns
     * GPUCOLL_BUSY until then, and is called again with the same array, always inside an MPI call.
     */
    gpucoll_status_t (*agree)(void *messenger, uint64_t *values);
    /* May be NULL. Whom an agreement waits for, or -1; if not absent, it may wait in turn. */
    int (*awaited)(const void *messenger, bool *is_absent);
    void *messenger;
    /* Must outlive the team; NULL if no rank ever goes ahead. A team that spans nodes lends it. */
    gpucoll_position_t *position;
    gpucoll_process_t (*process_of)(void *messenger, int rank); /* only inside an MPI call */
    gpucoll_fate_t *fate;             /* must outlive the team; NULL if it shares none */
    const gpucoll_courier_t *courier; /* set if it spans nodes, and kept if all can cross them */
} gpucoll_roster_t;

typedef enum gpucoll_team_state {
    GPUCOLL_TEAM_NEW,
    GPUCOLL_TEAM_ASKING,
    GPUCOLL_TEAM_OFFERING,
    GPUCOLL_TEAM_NAMING,
    GPUCOLL_TEAM_SEATING,
    GPUCOLL_TEAM_FORMED
} gpucoll_team_state_t;

typedef struct gpucoll_team {
    gpucoll_roster_t roster;
    gpucoll_board_t board;
    _Atomic(gpucoll_team_state_t) state;
    uint64_t values[GPUCOLL_AGREEMENT_VALUES];
    uint64_t name; /* the same on all its ranks, and no other team's */
} gpucoll_team_t;

/* Safe on any thread. */
static inline bool gpucoll_team_has_board(const gpucoll_team_t *team)
{
    return team->state == GPUCOLL_TEAM_FORMED && team->roster.ballot == GPUCOLL_BALLOT_BOARD;
}

void gpucoll_team_init(gpucoll_team_t *team, const gpucoll_roster_t *roster, size_t sheet_bytes);

/*
 * Agrees on the ballot and sets up the board; GPUCOLL_BUSY until done. If any rank cannot reach the
 * board, all fall back to messages. Only inside an MPI call.
 */
gpucoll_status_t gpucoll_team_form(gpucoll_team_t *team);

/* Once no rank will take a seat any more. */
void gpucoll_team_withdraw_board(gpucoll_team_t *team);

/* Local: the board lives as long as any rank maps it. */
void gpucoll_team_destroy(gpucoll_team_t *team);

#endif

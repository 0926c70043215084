#include "opal/mca/common/gpucoll/team/team.h"

#include <unistd.h>

#include "opal/mca/common/gpucoll/memory/service.h"

enum { FAILED, MAY_USE_GPU, MAY_USE_HOST, CANNOT_CROSS, NAME, OWNER, SEGMENT };

/*
 * A board holds a descriptor until all ranks have their seats, and persistent calls set up by the
 * thousand. Only teams that asked first count: they have all their ranks, so they are soon through.
 */
enum { MOST_BOARDS_ON_OFFER = 16 };
static atomic_int boards_on_offer;

/* Two groups have nothing to set up, and not all their ranks take part in every call. */
void gpucoll_team_init(gpucoll_team_t *team, const gpucoll_roster_t *roster, size_t sheet_bytes)
{
    *team =
        (gpucoll_team_t){.roster = *roster,
                         .board = {.rank = roster->rank,
                                   .size = roster->size,
                                   .names = roster->names,
                                   .sheet_bytes = sheet_bytes},
                         .state = roster->ballot == GPUCOLL_BALLOT_NONE || roster->remote_size > 0
                                      ? GPUCOLL_TEAM_FORMED
                                      : GPUCOLL_TEAM_NEW};
}

/* Rank 0 makes the board. The others offer zeros, so the maximum is its name. */
static gpucoll_status_t offer_board(gpucoll_team_t *team)
{
    GPUCOLL_TRY(gpucoll_service_start());
    if (team->roster.rank == 0) {
        GPUCOLL_TRY(gpucoll_segment_create(
            &team->board.segment,
            (size_t)team->roster.size * (sizeof(gpucoll_seat_t) + 2 * team->board.sheet_bytes)));
        boards_on_offer += team->roster.asks_first;
        team->values[OWNER] = gpucoll_wire_self;
        team->values[SEGMENT] = team->board.segment.id;
    }
    return GPUCOLL_OK;
}

static gpucoll_status_t take_seat(gpucoll_team_t *team)
{
    if (team->roster.rank != 0) {
        GPUCOLL_TRY(gpucoll_segment_attach(&team->board.segment, team->values[OWNER],
                                           team->values[SEGMENT]));
    }
    gpucoll_board_seat(&team->board, team->roster.rank)->process = gpucoll_wire_self;
    return GPUCOLL_OK;
}

void gpucoll_team_withdraw_board(gpucoll_team_t *team)
{
    boards_on_offer -= team->roster.asks_first && team->board.segment.id != 0;
    gpucoll_segment_withdraw(&team->board.segment);
}

static void settle(gpucoll_team_t *team)
{
    gpucoll_roster_t *roster = &team->roster;

    if (team->values[MAY_USE_GPU] == 0) {
        roster->ballot = GPUCOLL_BALLOT_NONE;
        roster->why_no_board = "the communicator asserts host memory";
    } else if (team->values[FAILED] != 0) {
        roster->ballot = GPUCOLL_BALLOT_MESSAGES;
        roster->why_no_board = "a rank could not set up shared memory";
    }
    roster->device_only = team->values[MAY_USE_HOST] == 0;
    if (team->values[CANNOT_CROSS] != 0 || roster->ballot != GPUCOLL_BALLOT_MESSAGES) {
        roster->courier = NULL;
    }
    team->name = team->values[NAME];
    gpucoll_team_withdraw_board(team);
    team->state = GPUCOLL_TEAM_FORMED;
}

gpucoll_status_t gpucoll_team_form(gpucoll_team_t *team)
{
    const gpucoll_roster_t *roster = &team->roster;
    const bool wants_board = roster->ballot == GPUCOLL_BALLOT_BOARD;

    if (team->state == GPUCOLL_TEAM_NEW) {
        team->values[MAY_USE_GPU] = !roster->host_only;
        team->values[MAY_USE_HOST] = !roster->device_only;
        team->values[CANNOT_CROSS] = roster->courier == NULL;
        if (roster->rank == 0 && getentropy(&team->values[NAME], sizeof(uint64_t)) != 0) {
            team->values[CANNOT_CROSS] = true;
            team->values[FAILED] = true;
        }
        team->state =
            wants_board && roster->asks_first ? GPUCOLL_TEAM_ASKING : GPUCOLL_TEAM_OFFERING;
    }
    if (team->state == GPUCOLL_TEAM_ASKING) {
        GPUCOLL_TRY(roster->agree(roster->messenger, team->values));
        if (team->values[MAY_USE_GPU] != 0) {
            team->state = GPUCOLL_TEAM_OFFERING;
        }
    }
    if (team->state == GPUCOLL_TEAM_OFFERING) {
        if (wants_board && roster->asks_first && roster->rank == 0 &&
            boards_on_offer >= MOST_BOARDS_ON_OFFER) {
            return GPUCOLL_BUSY;
        }
        team->values[FAILED] |= wants_board && offer_board(team) != GPUCOLL_OK;
        team->state = GPUCOLL_TEAM_NAMING;
    }
    if (team->state == GPUCOLL_TEAM_NAMING) {
        GPUCOLL_TRY(roster->agree(roster->messenger, team->values));
        if (wants_board && team->values[MAY_USE_GPU] != 0 && team->values[FAILED] == 0) {
            team->values[FAILED] = take_seat(team) != GPUCOLL_OK;
            team->state = GPUCOLL_TEAM_SEATING;
        }
    }
    if (team->state == GPUCOLL_TEAM_SEATING) {
        GPUCOLL_TRY(roster->agree(roster->messenger, team->values));
    }
    settle(team);
    return GPUCOLL_OK;
}

void gpucoll_team_destroy(gpucoll_team_t *team)
{
    if (gpucoll_team_has_board(team)) {
        gpucoll_board_seat(&team->board, team->roster.rank)->has_left = true;
    }
    gpucoll_team_withdraw_board(team);
    gpucoll_segment_destroy(&team->board.segment);
}

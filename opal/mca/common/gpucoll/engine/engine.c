/* The life of the engine and of its tracks. */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <stdlib.h>
#include <sys/param.h>

#include "opal/runtime/opal_progress.h"

#include "opal/mca/common/gpucoll/cuda/locality.h"
#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/engine/nodes/berth.h"
#include "opal/mca/common/gpucoll/memory/import.h"
#include "opal/mca/common/gpucoll/memory/service.h"
#include "opal/mca/gpuproxy/base/liveness.h"

enum { MOST_NEIGHBORS = 32 };

static int openings;

void gpucoll_engine_open(void)
{
    if (openings++ == 0) {
        gpucoll_reserve_open();
        if (gpucoll_driver_load()) {
            opal_progress_register(gpucoll_releases_progress);
        }
        gpuproxy_base_open();
        gpucoll_watchdog_open(gpucoll_thread_start);
    }
}

void gpucoll_engine_close(void)
{
    if (--openings > 0) {
        return;
    }
    gpucoll_watchdog_close();
    opal_progress_unregister(gpucoll_releases_progress);
    gpucoll_progress_stop();
    gpucoll_service_stop();
    gpucoll_berths_close();
    gpuproxy_base_close();
    gpuproxy_flows_close();
    gpucoll_liveness_close();
    gpucoll_queues_close();
    gpucoll_imports_close();
    gpucoll_multicasts_close();
    gpucoll_arena_close();
    gpucoll_pinned_close();
    gpucoll_locality_close();
    gpucoll_contexts_close();
    gpucoll_reserve_close();
}

gpucoll_track_t *gpucoll_track_create(const gpucoll_roster_t *roster,
                                      const gpucoll_settings_t *settings)
{
    gpucoll_track_t *track = gpucoll_vital_calloc(1, sizeof *track);

    track->settings = settings;
    track->fate = roster->fate != NULL ? roster->fate : &track->own_fate;
    track->most_entries = (uint32_t)MAX(roster->size, MOST_NEIGHBORS);
    gpucoll_team_init(&track->team, roster,
                      GPUCOLL_SIDES * track->most_entries * sizeof(gpucoll_entry_t));
    if (settings->preferences.algorithm == GPUCOLL_ALGORITHM_HOST ||
        !gpuproxy_base_has_module(true)) {
        track->team.roster.courier = NULL;
    }
    if (track->team.roster.courier != NULL) {
        track->nodes = gpucoll_nodes_create(track);
    }
    if (roster->ballot == GPUCOLL_BALLOT_BOARD) {
        track->peers = gpucoll_vital_calloc((size_t)roster->size, sizeof *track->peers);
        track->members = gpucoll_vital_calloc((size_t)roster->size, sizeof *track->members);
    }
    return track;
}

void gpucoll_track_destroy(gpucoll_track_t *track)
{
    gpucoll_sentry_close(&track->sentry);
    for (int rank = 0; track->peers != NULL && rank < track->team.roster.size; rank++) {
        gpuproxy_endpoint_t *endpoint = track->peers[rank].endpoint;
        if (endpoint != NULL) {
            endpoint->port->module->disconnect(endpoint);
        }
    }
    if (track->nodes != NULL) {
        gpucoll_nodes_destroy(track->nodes);
    }
    gpucoll_schedule_destroy(&track->schedule);
    gpucoll_team_destroy(&track->team);
    free(track->members);
    free(track->peers);
    free(track);
}

const gpucoll_choice_t *gpucoll_track_plan(const gpucoll_track_t *track,
                                           const gpucoll_shape_t **shape)
{
    *shape = &track->shape;
    return &track->choice;
}

/* Starts and stops all that the collectives share. */
#include "opal/mca/common/gpucoll/coll/engine.h"

#include "opal/mca/common/gpucoll/coll/queue.h"
#include "opal/mca/common/gpucoll/cuda/locality.h"
#include "opal/mca/common/gpucoll/cuda/pinned.h"
#include "opal/mca/common/gpucoll/cuda/queue.h"
#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/memory/import.h"
#include "opal/mca/common/gpucoll/memory/loan.h"
#include "opal/mca/common/gpucoll/memory/multicast.h"
#include "opal/mca/common/gpucoll/memory/scratch.h"
#include "opal/mca/common/gpucoll/memory/service.h"
#include "opal/mca/common/gpucoll/transfer/abort.h"
#include "opal/mca/common/gpucoll/transfer/net_buffer.h"
#include "opal/mca/gpuproxy/base/base.h"
#include "opal/mca/gpuproxy/base/flow.h"

void (*gpucoll_engine_before_close)(void);

static int openings;

void gpucoll_engine_open(void)
{
    if (openings++ == 0) {
        gpucoll_reserve_open();
        if (gpucoll_driver_load()) {
            gpucoll_source_register(&gpucoll_releases_source);
        }
        gpuproxy_base_open();
    }
}

void gpucoll_engine_close(void)
{
    if (--openings > 0) {
        return;
    }
    if (gpucoll_engine_before_close != NULL) {
        gpucoll_engine_before_close();
    }
    gpucoll_watchdog_close();
    gpucoll_source_stop(&gpucoll_releases_source);
    gpucoll_progress_stop();
    gpucoll_service_stop();
    gpucoll_net_buffers_close();
    gpuproxy_network_stop();
    gpucoll_aborts_close();
    gpuproxy_base_close();
    gpuproxy_flows_close();
    gpucoll_queues_close();
    gpucoll_imports_close();
    gpucoll_loans_close();
    gpucoll_multicasts_close();
    gpucoll_scratch_buffers_close();
    gpucoll_pinned_close();
    gpucoll_locality_close();
    gpucoll_contexts_close();
    gpucoll_reserve_close();
}

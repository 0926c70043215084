/*
 * A berth is what one call needs to cross nodes: FIFOs that the network reaches, their counters,
 * scratch for its windows, and room for its flows. Berths belong to the process, and are made on
 * first use. Safe on any thread.
 */
#ifndef GPUCOLL_ENGINE_NODES_BERTH_H
#define GPUCOLL_ENGINE_NODES_BERTH_H

#include "opal/mca/common/gpucoll/plan/hierarchy.h"
#include "opal/mca/gpuproxy/base/flow.h"

enum { GPUCOLL_BERTH_FLOWS = 2 * GPUCOLL_RAIL_CHANNELS * GPUCOLL_MAX_LINKS };

typedef struct gpucoll_berth_wish {
    gpucoll_context_t *context; /* NULL: a CPU will use it */
    bool large;                 /* it gets a small one if too many large ones are out */
    bool kept;                  /* by a persistent call */
    bool needed;                /* the call has no other way, so no limit holds for small ones */
} gpucoll_berth_wish_t;

/* Slots that end here, then those that start here. */
typedef struct gpucoll_fifos {
    uint64_t address;
    gpuproxy_registration_t *registration;
} gpucoll_fifos_t;

typedef struct gpucoll_berth {
    struct gpucoll_berth *next;
    gpucoll_berth_wish_t wish; /* as it was granted */
    gpucoll_berth_size_t size;
    bool leased;
    bool ready;
    bool exposed; /* to a peer that may still write: it is not used again */

    gpucoll_lane_counters_t *counters; /* the host memory starts with them */
    uint64_t counters_on_gpu;          /* the same, as kernels address it */
    uint64_t scratch;
    gpucoll_fifos_t on_host;
    gpucoll_fifos_t on_gpu; /* zeroed without GPUDirect RDMA */
    gpuproxy_flow_t flows[GPUCOLL_BERTH_FLOWS];
} gpucoll_berth_t;

/* One that is idle and ready, or NULL. */
gpucoll_berth_t *gpucoll_berth_find(gpucoll_berth_wish_t wish);
/* Makes one if need be, which needs the network. It never waits for another call's. */
gpucoll_status_t gpucoll_berth_lease(gpucoll_berth_wish_t wish, gpucoll_berth_t **berth);
/* GPUCOLL_BUSY while it is being registered. */
gpucoll_status_t gpucoll_berth_prepare(gpucoll_berth_t *berth);
/* Fills in where a flow that receives into GPU memory may flush. */
void gpucoll_berth_offer_flush(const gpucoll_berth_t *berth, gpuproxy_course_t *course);
void gpucoll_berth_release(gpucoll_berth_t *berth);
/* Before the network stops. */
void gpucoll_berths_close(void);

#endif

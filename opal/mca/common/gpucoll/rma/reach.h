/* What a kernel needs in order to reach a rank of a window. */
#ifndef GPUCOLL_RMA_REACH_H
#define GPUCOLL_RMA_REACH_H

#include "kernels/gpucoll-window.h"
#include "opal/mca/common/gpucoll/rma/rma.h"

/* Addresses are the GPU's, in the window's context, and hold until the window is destroyed. */
typedef struct gpucoll_reach {
    gpucoll_span_t own;  /* at 0 unless it is GPU memory */
    gpucoll_span_t peer; /* at 0 unless it is GPU memory and mapped */
    uint64_t incoming;   /* gpucoll_cells_t: ours, for that rank */
    uint64_t outgoing;   /* that rank's for us; 0 on another node */
    uint64_t alerts;     /* gpucoll_window_alerts_t */
    uint64_t failed;     /* see gpucoll_channel_end_t */
    uint64_t fifo;       /* gpucoll_port_fifo_t; 0 without a port */
    uint64_t tickets;    /* gpucoll_port_tickets_t; likewise */
} gpucoll_reach_t;

/*
 * Local. The rank and the index must exist. From then on the window's counters cannot be made anew,
 * and a thread watches that rank, and with a port drains the FIFO.
 */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_window_reach(gpucoll_window_t *window, int rank, int index,
                                                     bool with_port, gpucoll_reach_t *reach);

#endif

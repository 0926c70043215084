/* Has the watchdog look at the pending ops. Not under their lock. */
#ifndef GPUCOLL_P2P_WATCH_H
#define GPUCOLL_P2P_WATCH_H

/* After their count has left 0. */
void gpucoll_p2p_watch(void);
void gpucoll_p2p_unwatch(void);

#endif

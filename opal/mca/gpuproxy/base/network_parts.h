/* What the files behind network.h need of each other. */
#ifndef GPUCOLL_GPUPROXY_NETWORK_PARTS_H
#define GPUCOLL_GPUPROXY_NETWORK_PARTS_H

#include "opal/mca/gpuproxy/base/network.h"

/* progress.c */
gpucoll_status_t gpuproxy_progress_start(void);
void gpuproxy_progress_stop(void);
/* It has a chore. */
void gpuproxy_thread_wake(void);

/* peers.c */
gpucoll_status_t gpuproxy_peers_open(void);
void gpuproxy_peers_close(void);
unsigned gpuproxy_peers_count_connections(void);

/* registry.c */

enum { GPUPROXY_NEVER = -1 };

/* Returns the nanoseconds until it has more to do unasked, or GPUPROXY_NEVER. */
int64_t gpuproxy_registry_do_chores(void);
void gpuproxy_registry_close(void);
unsigned gpuproxy_registry_count(void);

/* gpudirect.c */
void gpuproxy_gpudirect_do_chores(void);
void gpuproxy_gpudirect_close(void);

#endif

/* Finds the gpuproxy components, picks one for each peer, and hands out active messages. */
#ifndef GPUCOLL_GPUPROXY_BASE_H
#define GPUCOLL_GPUPROXY_BASE_H

#include "opal/mca/gpuproxy/gpuproxy.h"

/* Runs on a thread of ours, so it must not call into Open MPI. */
typedef void (*gpuproxy_handler_t)(gpucoll_process_t sender, const void *payload, size_t bytes);

/* These two call into OPAL. With no component to be found, nothing is reachable. */
void gpuproxy_base_open(void);
void gpuproxy_base_close(void);

/* Through the component of highest priority that reaches the peer. */
GPUCOLL_EXPORT gpucoll_status_t gpuproxy_base_connect(const gpuproxy_address_t *peer,
                                                      gpuproxy_endpoint_t **endpoint);

GPUCOLL_EXPORT void gpuproxy_base_subscribe(unsigned topic, gpuproxy_handler_t handler);

/* For components. A message that nobody subscribed to is dropped. */
GPUCOLL_EXPORT void gpuproxy_base_deliver(gpucoll_process_t sender, unsigned topic,
                                          const void *payload, size_t bytes);

#endif

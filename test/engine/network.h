/* What the network's tests share. */
#ifndef TEST_ENGINE_NETWORK_H
#define TEST_ENGINE_NETWORK_H

#include "opal/mca/gpuproxy/base/network.h"
#include "test/support/support.h"

/* Opens the engine and starts the network, or skips the case. */
void network_open(void);
gpucoll_status_t network_await(const gpuproxy_registration_t *registration);

#endif

#include "opal/mca/gpuproxy/base/base.h"

#include <stdatomic.h>

#include "opal/constants.h"
#include "opal/mca/base/base.h"

static const mca_base_component_t *no_static_components[] = {NULL};

MCA_BASE_FRAMEWORK_DECLARE(opal, gpuproxy, "Transports between GPUs", NULL, NULL, NULL,
                           no_static_components, 0);

static _Atomic(gpuproxy_handler_t) handlers[GPUPROXY_TOPICS];

static const gpuproxy_component_t *component_of(const opal_list_item_t *item)
{
    return (const gpuproxy_component_t *)((const mca_base_component_list_item_t *)item)
        ->cli_component;
}

static int by_falling_priority(opal_list_item_t **a, opal_list_item_t **b)
{
    return component_of(*b)->priority - component_of(*a)->priority;
}

void gpuproxy_base_open(void)
{
    if (mca_base_framework_open(&opal_gpuproxy_base_framework, 0) == OPAL_SUCCESS) {
        opal_list_sort(&opal_gpuproxy_base_framework.framework_components, by_falling_priority);
    }
}

void gpuproxy_base_close(void)
{
    mca_base_framework_close(&opal_gpuproxy_base_framework);
}

gpucoll_status_t gpuproxy_base_connect(const gpuproxy_address_t *peer,
                                       gpuproxy_endpoint_t **endpoint)
{
    opal_list_item_t *item;

    if (mca_base_framework_is_open(&opal_gpuproxy_base_framework)) {
        OPAL_LIST_FOREACH (item, &opal_gpuproxy_base_framework.framework_components,
                           opal_list_item_t) {
            const gpucoll_status_t status = component_of(item)->module->connect(peer, endpoint);
            if (status != GPUCOLL_ERR_UNREACHABLE) {
                return status;
            }
        }
    }
    return gpucoll_fail(GPUCOLL_ERR_UNREACHABLE, "no gpuproxy component reaches a peer");
}

void gpuproxy_base_subscribe(unsigned topic, gpuproxy_handler_t handler)
{
    handlers[topic] = handler;
}

void gpuproxy_base_deliver(gpucoll_process_t sender, unsigned topic, const void *payload,
                           size_t bytes)
{
    const gpuproxy_handler_t handler = topic < GPUPROXY_TOPICS ? handlers[topic] : NULL;

    if (handler != NULL) {
        handler(sender, payload, bytes);
    }
}

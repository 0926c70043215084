#include "opal/mca/gpuproxy/ucx/gpuproxy_ucx.h"

#include "opal/constants.h"
#include "opal/mca/base/mca_base_var.h"

GPUCOLL_EXPORT extern gpuproxy_component_t mca_gpuproxy_ucx_component;

bool ucx_always_uses_rma;
bool ucx_wants_receiver;

const gpuproxy_module_t ucx_module = {
    .name = "ucx",
    .crosses_nodes = true,
    .open = ucx_open,
    .close = ucx_close,
    .progress = ucx_progress,
    .arm = ucx_arm,
    .connect = ucx_connect,
    .disconnect = ucx_disconnect,
    .register_memory = ucx_register_memory,
    .deregister_memory = ucx_deregister_memory,
    .attach = ucx_attach,
    .detach = ucx_detach,
    .post = ucx_post,
};

static int register_parameters(void)
{
    ucx_always_uses_rma = false;
    mca_base_component_var_register(
        &mca_gpuproxy_ucx_component.version, "always_rma",
        "Use UCX's own put and get even where it emulates them, which checks no address",
        MCA_BASE_VAR_TYPE_BOOL, NULL, 0, 0, OPAL_INFO_LVL_9, MCA_BASE_VAR_SCOPE_READONLY,
        &ucx_always_uses_rma);
    ucx_wants_receiver = true;
    mca_base_component_var_register(
        &mca_gpuproxy_ucx_component.version, "receive_thread",
        "Without RDMA, receive long transfers on a second thread if the rank has a second CPU",
        MCA_BASE_VAR_TYPE_BOOL, NULL, 0, 0, OPAL_INFO_LVL_5, MCA_BASE_VAR_SCOPE_READONLY,
        &ucx_wants_receiver);
    return OPAL_SUCCESS;
}

gpuproxy_component_t mca_gpuproxy_ucx_component = {
    .version = {GPUPROXY_BASE_VERSION_1_0_0, .mca_component_name = "ucx",
                MCA_BASE_MAKE_VERSION(component, GPUCOLL_VERSION_MAJOR, GPUCOLL_VERSION_MINOR,
                                      GPUCOLL_VERSION_PATCH),
                .mca_register_component_params = register_parameters},
    .priority = 50,
    .module = &ucx_module,
};

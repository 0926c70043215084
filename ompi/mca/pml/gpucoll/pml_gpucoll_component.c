#include "ompi/mca/pml/gpucoll/pml_gpucoll_component.h"

#include "opal/util/show_help.h"

#include "opal/util/arch.h"

#include "ompi/mca/pml/gpucoll/pml_gpucoll_bounce.h"
#include "ompi/mca/pml/gpucoll/pml_gpucoll_probe.h"
#include "ompi/mca/pml/gpucoll/pml_gpucoll_request.h"

enum { BY_DEFAULT, BY_GPUCOLL, BY_OPEN_MPI };

static bool is_enabled;
static bool follows_legacy;
static int carrier_across_nodes;
static uint64_t published; /* 0: the layer is off */
static bool is_installed;

void mca_pml_gpucoll_register(void)
{
    static const mca_base_component_t component = {
        .mca_project_name = "ompi", .mca_type_name = "pml", .mca_component_name = "gpucoll"};
    static const mca_base_var_enum_value_t carriers[] = {
        {BY_DEFAULT, "auto"}, {BY_GPUCOLL, "gpucoll"}, {BY_OPEN_MPI, "open_mpi"}, {0, NULL}};
    static const mca_common_gpucoll_limits_t choices = {.choices = carriers};
    static const mca_common_gpucoll_parameter_t parameters[] = {
        {"enable", MCA_BASE_VAR_TYPE_BOOL, &is_enabled, NULL,
         "Let sends and receives take GPU memory; 0 leaves all of them to Open MPI"},
        {"follow_default_stream", MCA_BASE_VAR_TYPE_BOOL, &follows_legacy, NULL,
         "Order each call after the legacy default stream; 0 suits programs that synchronize "
         "first"},
        {"across_nodes", MCA_BASE_VAR_TYPE_INT, &carrier_across_nodes, &choices,
         "Who carries messages on GPU memory between nodes; auto is Open MPI if it is CUDA-aware"},
        {0}};

    is_enabled = follows_legacy = true;
    carrier_across_nodes = BY_DEFAULT;
    mca_common_gpucoll_register_parameters(component.mca_type_name, parameters);
    mca_common_gpucoll_register_variables(&component);
}

/* NULL if it need not. */
static const char *why_off(void)
{
#if MCA_ompi_pml_DIRECT_CALL
    return "this Open MPI was built to call its PML directly";
#else
    return mca_common_gpucoll_fault_tolerance_is_on()
               ? "Open MPI's fault tolerance is on, and works only with its own requests"
               : NULL;
#endif
}

uint64_t mca_pml_gpucoll_open(void)
{
    const bool is_aware = mca_common_gpucoll_is_cuda_aware();
    const bool crosses_nodes =
        carrier_across_nodes == BY_DEFAULT ? !is_aware : carrier_across_nodes == BY_GPUCOLL;

    published = 0;
    if (!is_enabled || !gpucoll_driver_load()) {
        return 0;
    }
    if (why_off() != NULL) {
        if (!is_aware && OPAL_PROC_MY_NAME.vpid == 0) {
            MCA_COMMON_GPUCOLL_SHOW_HELP("no-messages", true, why_off());
        }
        return 0;
    }
    const uint64_t version =
        (GPUCOLL_VERSION_MAJOR * 1000 + GPUCOLL_VERSION_MINOR) * 1000 + GPUCOLL_VERSION_PATCH;

    published = gpucoll_mix(version, opal_local_arch) << 8 | MCA_PML_GPUCOLL_IS_ON |
                (crosses_nodes ? MCA_PML_GPUCOLL_CROSSES_NODES : 0);
    return published;
}

/* Its three tags are the last that libnbc would come to. A transfer needs only the same sum of
 * ranks. */
static void connect_team(void *state, gpucoll_team_params_t *params)
{
    ompi_communicator_t *comm = state;

    *params = (gpucoll_team_params_t){.rank = ompi_comm_rank(comm),
                                      .size = ompi_comm_size(comm) + ompi_comm_remote_size(comm),
                                      .oob = &mca_common_gpucoll_oob};
    mca_common_gpucoll_connect_team(comm, -mca_pml.pml_max_tag + 4,
                                    gpucoll_vital_malloc(sizeof(mca_common_gpucoll_oob_context_t)),
                                    params);
}

static void cancel(gpucoll_p2p_op_t *op)
{
    ompi_request_cancel(&mca_pml_gpucoll_request_of(op)->super);
}

static const mca_pml_base_module_t entries = {
    .pml_send = mca_pml_gpucoll_send,
    .pml_isend = mca_pml_gpucoll_isend,
    .pml_isend_init = mca_pml_gpucoll_isend_init,
    .pml_recv = mca_pml_gpucoll_recv,
    .pml_irecv = mca_pml_gpucoll_irecv,
    .pml_irecv_init = mca_pml_gpucoll_irecv_init,
    .pml_mrecv = mca_pml_gpucoll_mrecv,
    .pml_imrecv = mca_pml_gpucoll_imrecv,
    .pml_probe = mca_pml_gpucoll_probe,
    .pml_iprobe = mca_pml_gpucoll_iprobe,
    .pml_mprobe = mca_pml_gpucoll_mprobe,
    .pml_improbe = mca_pml_gpucoll_improbe,
    .pml_start = mca_pml_gpucoll_start,
};

static void set_entries(const mca_pml_base_module_t *from)
{
    mca_pml.pml_send = from->pml_send;
    mca_pml.pml_isend = from->pml_isend;
    mca_pml.pml_isend_init = from->pml_isend_init;
    mca_pml.pml_recv = from->pml_recv;
    mca_pml.pml_irecv = from->pml_irecv;
    mca_pml.pml_irecv_init = from->pml_irecv_init;
    mca_pml.pml_mrecv = from->pml_mrecv;
    mca_pml.pml_imrecv = from->pml_imrecv;
    mca_pml.pml_probe = from->pml_probe;
    mca_pml.pml_iprobe = from->pml_iprobe;
    mca_pml.pml_mprobe = from->pml_mprobe;
    mca_pml.pml_improbe = from->pml_improbe;
    mca_pml.pml_start = from->pml_start;
}

void mca_pml_gpucoll_install(const gpucoll_settings_t *settings)
{
    if (published == 0 || is_installed) {
        return;
    }
    mca_pml_gpucoll_peers_open(published);
    mca_pml_gpucoll_requests_open();
    mca_pml_gpucoll_probes_open();
    gpucoll_p2p_open(&(gpucoll_p2p_settings_t){.model = &settings->model,
                                               .topology = settings->topology,
                                               .follows_legacy = follows_legacy,
                                               .map_buffers = settings->map_buffers,
                                               .map_at_once = settings->map_at_once,
                                               .connect = connect_team,
                                               .is_awaited = mca_pml_gpucoll_is_awaited,
                                               .cancel = cancel});
    mca_pml_gpucoll_stock = mca_pml;
    set_entries(&entries);
    mca_pml_gpucoll_stock_wait = ompi_request_functions.req_wait;
    ompi_request_functions.req_wait = mca_pml_gpucoll_wait;
    is_installed = true;
}

void mca_pml_gpucoll_close(void)
{
    if (!is_installed) {
        return;
    }
    set_entries(&mca_pml_gpucoll_stock);
    ompi_request_functions.req_wait = mca_pml_gpucoll_stock_wait;
    gpucoll_p2p_close();
    mca_pml_gpucoll_probes_close();
    mca_pml_gpucoll_requests_close();
    mca_pml_gpucoll_bounces_close();
    mca_pml_gpucoll_peers_close();
    is_installed = false;
}

#include "ompi/mca/pml/gpucoll/pml_gpucoll_component.h"

#include "opal/util/show_help.h"

#include "opal/util/arch.h"

#include "ompi/mca/pml/gpucoll/pml_gpucoll_bounce.h"
#include "ompi/mca/pml/gpucoll/pml_gpucoll_probe.h"
#include "ompi/mca/pml/gpucoll/pml_gpucoll_request.h"

#define ENTRIES(X)                                                                                 \
    X(send)                                                                                        \
    X(isend)                                                                                       \
    X(isend_init)                                                                                  \
    X(recv) X(irecv) X(irecv_init) X(mrecv) X(imrecv) X(probe) X(iprobe) X(mprobe) X(improbe)      \
        X(start)

enum { BY_DEFAULT, BY_GPUCOLL, BY_OPEN_MPI };

static bool is_enabled;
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
        {"across_nodes", MCA_BASE_VAR_TYPE_INT, &carrier_across_nodes, &choices,
         "Who carries messages on GPU memory between nodes; auto is Open MPI if it is CUDA-aware"},
        {0}};

    is_enabled = true;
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
                                               .map_buffers = settings->map_buffers,
                                               .map_at_once = settings->map_at_once,
                                               .connect = connect_team,
                                               .cancel = cancel});
    mca_pml_gpucoll_stock = mca_pml;
#define INSTALL(name) mca_pml.pml_##name = mca_pml_gpucoll_##name;
    ENTRIES(INSTALL)
    is_installed = true;
}

void mca_pml_gpucoll_close(void)
{
    if (!is_installed) {
        return;
    }
#define RESTORE(name) mca_pml.pml_##name = mca_pml_gpucoll_stock.pml_##name;
    ENTRIES(RESTORE)
    gpucoll_p2p_close();
    mca_pml_gpucoll_probes_close();
    mca_pml_gpucoll_requests_close();
    mca_pml_gpucoll_bounces_close();
    mca_pml_gpucoll_peers_close();
    is_installed = false;
}

#include "ompi/mca/coll/gpucoll/coll_gpucoll.h"

#include "ompi/mca/pml/gpucoll/pml_gpucoll_component.h"
#include "opal/mca/common/gpucoll/observe/recorder.h"

GPUCOLL_EXPORT extern const mca_common_gpucoll_coll_component_t mca_coll_gpucoll_component;

static bool is_open;

static int component_register(void)
{
    const int error = mca_coll_gpucoll_register(&mca_coll_gpucoll_component.collm_version);

    if (error == OMPI_SUCCESS) {
        mca_pml_gpucoll_register();
    }
    return error;
}

static int component_open(void)
{
    mca_coll_gpucoll_parameters_t *parameters = &mca_coll_gpucoll_parameters;

    /* A rank that outlives a failure must not be written to by peers that it gave up on. */
    parameters->settings.map_buffers &= !mca_common_gpucoll_fault_tolerance_is_on();
    mca_coll_gpucoll_read_files();
    mca_common_gpucoll_open(parameters->report);
    gpucoll_recorder_open((int)OPAL_PROC_MY_NAME.vpid, parameters->recorder_signal);
    mca_coll_gpucoll_trace_open(parameters->trace, (size_t)parameters->trace_events);
    mca_coll_gpucoll_open_streams();
    is_open = true;
    return mca_common_gpucoll_publish(&parameters->settings, parameters->priority,
                                      mca_pml_gpucoll_open());
}

static int component_init(bool progress_threads, bool mpi_threads)
{
    mca_pml_gpucoll_install(&mca_coll_gpucoll_parameters.settings);
    return mca_common_gpucoll_fix_host_ops(progress_threads, mpi_threads);
}

static int component_close(void)
{
    if (is_open) {
        mca_pml_gpucoll_close();
        mca_coll_gpucoll_close_streams();
        mca_coll_gpucoll_trace_close();
        gpucoll_recorder_close();
        mca_common_gpucoll_forget_peers();
        mca_common_gpucoll_close();
        is_open = false;
    }
    return OMPI_SUCCESS;
}

static mca_coll_base_module_t *component_comm_query(ompi_communicator_t *comm, int *priority)
{
    *priority = mca_coll_gpucoll_parameters.priority;
    return *priority >= 0 ? mca_coll_gpucoll_module_create(comm, mca_coll_gpucoll_enable) : NULL;
}

const mca_common_gpucoll_coll_component_t mca_coll_gpucoll_component = {
    .collm_version = {MCA_COMMON_GPUCOLL_COLL_VERSION, .mca_component_name = "gpucoll",
                      MCA_BASE_MAKE_VERSION(component, GPUCOLL_VERSION_MAJOR, GPUCOLL_VERSION_MINOR,
                                            GPUCOLL_VERSION_PATCH),
                      .mca_register_component_params = component_register,
                      .mca_open_component = component_open, .mca_close_component = component_close},
    .collm_init_query = component_init,
    .collm_comm_query = component_comm_query,
};

/* What the coll and the osc component both do as Open MPI registers, opens and closes them. */
#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>

#include "opal/util/show_help.h"

#include "opal/mca/common/gpucoll/observe/observe.h"

static const mca_common_gpucoll_limits_t seconds = {.most = INT_MAX,
                                                    .scope = MCA_BASE_VAR_SCOPE_LOCAL};

/* Both components heed these, under the coll component's name. */
static const mca_common_gpucoll_parameter_t shared_parameters[] = {
    {"wait_to_load", MCA_BASE_VAR_TYPE_BOOL, &gpucoll_kernel_load_may_wait, NULL,
     "Wait for all work on the GPU to load kernels, if the program has made a CUDA graph by then; "
     "otherwise its calls are staged"},
    {"watchdog", MCA_BASE_VAR_TYPE_INT, &gpucoll_watchdog_settings.report_seconds, &seconds,
     "Seconds until an operation that makes no progress is reported; 0 is only at a time-out"},
    {"timeout", MCA_BASE_VAR_TYPE_INT, &gpucoll_watchdog_settings.timeout_seconds, &seconds,
     "Seconds until an operation that makes no progress is reported and fails; 0 is never"},
    {0},
};

/* OPAL reports a value that is no choice, with those that are, and leaves the default. */
static void register_parameter(const char *framework,
                               const mca_common_gpucoll_parameter_t *parameter,
                               mca_base_var_flag_t flags)
{
    const mca_common_gpucoll_limits_t limits =
        parameter->limits != NULL ? *parameter->limits : (mca_common_gpucoll_limits_t){0};
    const bool is_settable = limits.scope > MCA_BASE_VAR_SCOPE_READONLY;
    int *number = limits.most != 0 ? parameter->storage : NULL;
    const int by_default = number != NULL ? *number : 0;
    mca_base_var_enum_t *choices = NULL;

    if (limits.choices != NULL) {
        mca_base_var_enum_create(parameter->name, limits.choices, &choices);
    }
    mca_base_var_register(
        "ompi", framework, "gpucoll", parameter->name, parameter->description, parameter->type,
        choices, 0, flags | (is_settable ? MCA_BASE_VAR_FLAG_SETTABLE : 0), OPAL_INFO_LVL_3,
        is_settable ? limits.scope : MCA_BASE_VAR_SCOPE_READONLY, parameter->storage);
    if (choices != NULL) {
        OBJ_RELEASE(choices);
    }
    if (number != NULL && (*number < limits.least || *number > limits.most)) {
        opal_show_help(MCA_COMMON_GPUCOLL_HELP, "bad-number", true, framework, parameter->name,
                       *number, limits.least, limits.most);
        *number = by_default;
    }
}

void mca_common_gpucoll_register_parameters(const char *framework,
                                            const mca_common_gpucoll_parameter_t *own)
{
    /* These go when the component does. */
    for (; own->name != NULL; own++) {
        register_parameter(framework, own, MCA_BASE_VAR_FLAG_DWG);
    }
    /* The other component has registered the rest, and its threads may be reading them by now. */
    if (mca_base_var_find("ompi", "coll", "gpucoll", "watchdog") >= 0) {
        return;
    }
    gpucoll_kernel_load_may_wait = false;
    gpucoll_watchdog_settings.report_seconds = 60;
    gpucoll_watchdog_settings.timeout_seconds = 0;
    for (const mca_common_gpucoll_parameter_t *shared = shared_parameters; shared->name != NULL;
         shared++) {
        register_parameter("coll", shared, 0);
    }
}

/* Lets opal_show_help find our text, which lies beside the component. */
static void find_help(void)
{
    Dl_info self;
    char path[PATH_MAX];

    if (dladdr(shared_parameters, &self) != 0) {
        snprintf(path, sizeof path, "%s", self.dli_fname);
        opal_show_help_add_dir(dirname(path));
    }
}

int mca_common_gpucoll_register(const mca_base_component_t *component,
                                mca_base_framework_t *framework,
                                const mca_common_gpucoll_parameter_t *parameters,
                                char *const *behind)
{
    find_help();
    const bool usable = mca_common_gpucoll_check_open_mpi();

    if (usable) {
        mca_common_gpucoll_register_parameters(component->mca_type_name, parameters);
        mca_common_gpucoll_register_variables(component);
    }
    /* A debug build's lists differ too, and cannot be touched. */
    if (OBJ_CLASS(opal_list_t)->cls_sizeof == sizeof(opal_list_t)) {
        mca_common_gpucoll_widen_selection(framework, *behind);
    }
    return usable ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE;
}

void mca_common_gpucoll_open(bool reports)
{
    gpucoll_observers |= reports ? GPUCOLL_REPORT_BIT : 0;
    gpucoll_watchdog_settings.job_rank = (int)OPAL_PROC_MY_NAME.vpid;
    gpucoll_engine_open();
    gpucoll_nvtx_open();
}

void mca_common_gpucoll_close(void)
{
    gpucoll_report_print(stderr, gpucoll_watchdog_settings.job_rank);
    mca_common_gpucoll_forget_layouts();
    gpucoll_engine_close();
}

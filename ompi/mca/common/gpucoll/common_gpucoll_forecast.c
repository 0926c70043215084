#include "ompi/mca/common/gpucoll/common_gpucoll_forecast.h"

#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ompi/mca/coll/base/base.h"
#include "ompi/runtime/params.h"
#include "opal/runtime/opal.h"
#include "opal/util/argv.h"

/* NULL if it is not registered. */
static const void *value_of(const char *name)
{
    const void *value = NULL;
    int index;

    if (mca_base_var_find_by_name(name, &index) == OPAL_SUCCESS) {
        mca_base_var_get_value(index, &value, NULL, NULL);
    }
    return value;
}

static bool is_set(const char *name)
{
    const bool *value = value_of(name);

    return value != NULL && *value;
}

static bool has_choice(const char *name, const char *choice)
{
    const mca_base_var_t *variable;
    int index;
    int number;

    return mca_base_var_find_by_name(name, &index) == OPAL_SUCCESS &&
           mca_base_var_get(index, &variable) == OPAL_SUCCESS &&
           variable->mbv_enumerator->value_from_string(variable->mbv_enumerator, choice, &number) ==
               OPAL_SUCCESS &&
           variable->mbv_storage->intval == number;
}

/* MPI_T registers the components that a framework's selection leaves out too. */
static bool is_selected(const char *framework, const char *component)
{
    const char *const *selection = value_of(framework);
    char **names = NULL;
    bool includes = true;
    bool is_named = false;

    mca_base_component_parse_requested(selection != NULL ? *selection : NULL, &includes, &names);
    for (char **name = names; name != NULL && *name != NULL; name++) {
        is_named |= strcmp(*name, component) == 0;
    }
    const bool selected = names == NULL || is_named == includes;

    opal_argv_free(names);
    return selected;
}

/* Open MPI 5 has its CUDA support in a component, which does not load without a driver. */
static bool will_be_cuda_aware(void)
{
    return is_set("opal_cuda_support") && (value_of("accelerator") == NULL ||
                                           (value_of("accelerator_cuda_major_version") != NULL &&
                                            is_selected("accelerator", "cuda")));
}

static const char *why_off(void)
{
    if (!is_selected("coll", "gpucoll")) {
        return "the coll parameter leaves gpucoll out";
    }
    if (value_of("pml_gpucoll_enable") == NULL) {
        return "Open MPI does not load gpucoll";
    }
    if (!is_set("pml_gpucoll_enable")) {
        return "pml_gpucoll_enable is 0";
    }
    if (MCA_ompi_pml_DIRECT_CALL) {
        return "Open MPI was built to call its PML directly";
    }
    if (is_set("mpi_ft_enable")) {
        return "Open MPI's fault tolerance is on";
    }
    return gpucoll_driver_load() ? NULL : "there is no CUDA driver";
}

mca_common_gpucoll_forecast_t mca_common_gpucoll_forecast(void)
{
    static const char across[] = "pml_gpucoll_across_nodes";
    const bool is_cuda_aware = will_be_cuda_aware();
    const char *reason = why_off();

    return (mca_common_gpucoll_forecast_t){
        is_cuda_aware, reason,
        reason == NULL &&
            (has_choice(across, "auto") ? !is_cuda_aware : has_choice(across, "gpucoll"))};
}

bool mca_common_gpucoll_takes_collectives(void)
{
    const int *priority = value_of("coll_gpucoll_priority");

    return priority != NULL && *priority >= 0;
}

/* As MPI_T_init_thread, but that loads every framework's components, and some of those sleep. */
static bool register_coll(void)
{
    return opal_init_util(NULL, NULL) == OPAL_SUCCESS &&
           ompi_mpi_register_params() == OMPI_SUCCESS &&
           mca_base_framework_register(&ompi_coll_base_framework, MCA_BASE_REGISTER_DEFAULT) ==
               OPAL_SUCCESS;
}

/* Registering here would fix parameters that the program may yet set in its environment. */
bool mca_common_gpucoll_forecast_in_child(void)
{
    bool *answer =
        mmap(NULL, sizeof *answer, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (answer == MAP_FAILED) {
        return false;
    }
    const pid_t child = fork();

    if (child == 0) {
        /* MPI_Init will give the same warnings. */
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        *answer = register_coll() && why_off() == NULL && mca_common_gpucoll_takes_collectives();
        _exit(0);
    }
    /* If the program reaps its children itself, this fails only once ours has ended. */
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) {
    }
    const bool will_work = *answer;

    munmap(answer, sizeof *answer);
    return will_work;
}

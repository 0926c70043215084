/* MPI_T's performance variables: calls, bytes and time, for each algorithm and for all. */
#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include <string.h>

#include "opal/mca/base/mca_base_pvar.h"

#include "opal/mca/common/gpucoll/observe/tally.h"

typedef struct path {
    gpucoll_family_t family;
    const char *algorithm; /* as in the report; NULL: all */
} path_t;

static const char *const frameworks[] = {
    [GPUCOLL_OF_COLLECTIVES] = "coll", [GPUCOLL_OF_WINDOWS] = "osc", [GPUCOLL_OF_MESSAGES] = "pml"};

#define COLL GPUCOLL_OF_COLLECTIVES
#define OSC GPUCOLL_OF_WINDOWS
#define PML GPUCOLL_OF_MESSAGES

static const path_t paths[] = {
    {COLL, NULL},    {COLL, "direct"},        {COLL, "two_level"},
    {COLL, "ring"},  {COLL, "chain"},         {COLL, "pairwise"},
    {COLL, "tree"},  {COLL, "pat"},           {COLL, "copy_engine"},
    {COLL, "nvls"},  {COLL, "nvls_bound"},    {COLL, "nvls_tree"},
    {COLL, "host"},  {COLL, "collnet_chain"}, {COLL, "collnet_direct"},
    {COLL, "stock"}, {COLL, "relay"},         {OSC, NULL},
    {OSC, "copy"},   {OSC, "bounce"},         {OSC, "kernel"},
    {OSC, "host"},   {OSC, "direct"},         {OSC, "proxy"},
    {PML, NULL},     {PML, "direct"},         {PML, "bounce"},
    {PML, "proxy"},  {PML, "host"},           {PML, "stock"},
};

static int read_value(const mca_base_pvar_t *variable, void *value, void *object)
{
    const path_t *path = variable->ctx;

    (void)object;
    if (variable->var_class == MCA_BASE_PVAR_CLASS_TIMER) {
        *(double *)value =
            (double)gpucoll_totals_read(path->family, path->algorithm, GPUCOLL_NANOSECONDS) * 1e-9;
    } else {
        *(unsigned long long *)value = gpucoll_totals_read(
            path->family, path->algorithm,
            variable->var_class == MCA_BASE_PVAR_CLASS_COUNTER ? GPUCOLL_CALLS : GPUCOLL_BYTES);
    }
    return OPAL_SUCCESS;
}

/* Calls are timed while there is a handle to read that. */
static int follow_handles(mca_base_pvar_t *variable, mca_base_pvar_event_t event, void *object,
                          int *count)
{
    (void)variable;
    (void)object;
    if (event == MCA_BASE_PVAR_HANDLE_BIND) {
        *count = 1;
        gpucoll_observers++;
    } else if (event == MCA_BASE_PVAR_HANDLE_UNBIND) {
        gpucoll_observers--;
    }
    return OPAL_SUCCESS;
}

static void register_variable(const mca_base_component_t *component, const path_t *path,
                              const char *measure, int class, const char *description)
{
    const bool is_time = class == MCA_BASE_PVAR_CLASS_TIMER;
    char name[GPUCOLL_NAME_BYTES];

    snprintf(name, sizeof name, "%s_%s", path->algorithm != NULL ? path->algorithm : "all",
             measure);
    mca_base_component_pvar_register(
        component, name, description, OPAL_INFO_LVL_4, class,
        is_time ? MCA_BASE_VAR_TYPE_DOUBLE : MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL,
        MCA_BASE_VAR_BIND_NO_OBJECT, MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS,
        read_value, NULL, is_time ? follow_handles : NULL, (void *)path);
}

void mca_common_gpucoll_register_variables(const mca_base_component_t *component)
{
    for (const path_t *path = paths; path < paths + sizeof paths / sizeof paths[0]; path++) {
        if (strcmp(frameworks[path->family], component->mca_type_name) == 0) {
            register_variable(component, path, "calls", MCA_BASE_PVAR_CLASS_COUNTER,
                              "Calls that took this path");
            register_variable(component, path, "bytes", MCA_BASE_PVAR_CLASS_AGGREGATE,
                              "Bytes of the calls that took this path");
            register_variable(component, path, "time", MCA_BASE_PVAR_CLASS_TIMER,
                              "Seconds of the calls that took this path");
        }
    }
}

/* Getting loaded: into the right Open MPI, and beside the stock components. */
#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include <stdio.h>
#include <string.h>

#include "ompi/message/message.h"
#include "ompi/request/request.h"
#include "opal/mca/base/mca_base_vari.h"
#include "opal/util/argv.h"
#include "opal/util/show_help.h"

#define TEXT(value) #value
#define RELEASE(major, minor, patch) "Open MPI v" TEXT(major) "." TEXT(minor) "." TEXT(patch)
#define BUILT_FOR RELEASE(OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION)

/* Layouts also move with options such as --enable-debug, which the version does not show. */
static const char *first_different_class(void)
{
#define CHECK_CLASS(type)                                                                          \
    if (OBJ_CLASS(type)->cls_sizeof != sizeof(type)) {                                             \
        return #type;                                                                              \
    }
    CHECK_CLASS(opal_list_item_t)
    CHECK_CLASS(opal_proc_t)
    CHECK_CLASS(ompi_communicator_t)
    CHECK_CLASS(ompi_group_t)
    CHECK_CLASS(ompi_datatype_t)
    CHECK_CLASS(opal_convertor_t)
    CHECK_CLASS(ompi_op_t)
    CHECK_CLASS(ompi_request_t)
    CHECK_CLASS(ompi_message_t)
    CHECK_CLASS(ompi_win_t)
    CHECK_CLASS(mca_coll_base_module_t)
#undef CHECK_CLASS
    return NULL;
}

bool mca_common_gpucoll_check_open_mpi(void)
{
    char running[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;

    PMPI_Get_library_version(running, &length);
    running[strcspn(running, ",")] = '\0';
    /* A pre-release adds letters. */
    if (strncmp(running, BUILT_FOR, strlen(BUILT_FOR)) != 0 ||
        strspn(running + strlen(BUILT_FOR), "0123456789") > 0) {
        opal_show_help(MCA_COMMON_GPUCOLL_HELP, "other-release", true, BUILT_FOR, running);
        return false;
    }
    const char *different = first_different_class();
    if (different != NULL) {
        opal_show_help(MCA_COMMON_GPUCOLL_HELP, "other-options", true, running, different);
    }
    return different == NULL;
}

/* The flag hides a line such as `osc = ^ucx` in the site's file, which is there for a reason. */
static char *exclusions_in_files(const char *framework)
{
    const char **paths = NULL;
    mca_base_var_file_value_t *entry;
    opal_list_t entries;
    char *found = NULL;

    mca_base_var_get_value(mca_base_var_find("opal", "mca", "base", "param_files"), &paths, NULL,
                           NULL);
    char **files = paths != NULL ? opal_argv_split(*paths, ',') : NULL;
    OBJ_CONSTRUCT(&entries, opal_list_t);
    /* A later file overwrites, and the first has the last word. */
    for (int i = opal_argv_count(files) - 1; files != NULL && i >= 0; i--) {
        mca_base_parse_paramfile(files[i], &entries);
    }
    OPAL_LIST_FOREACH (entry, &entries, mca_base_var_file_value_t) {
        if (found == NULL && strcmp(entry->mbvfv_var, framework) == 0 &&
            entry->mbvfv_value != NULL && entry->mbvfv_value[0] == '^') {
            found = strdup(entry->mbvfv_value);
        }
    }
    OPAL_LIST_DESTRUCT(&entries);
    opal_argv_free(files);
    return found;
}

/* `selection`, changed so that it names gpucoll or leaves it out. The caller frees it. */
static char *with_gpucoll(const char *selection, bool wanted)
{
    const bool excludes = selection[0] == '^';
    char **names = opal_argv_split(selection + excludes, ',');
    char *changed = NULL;

    for (int i = opal_argv_count(names) - 1; i >= 0; i--) {
        if (strcmp(names[i], "gpucoll") == 0) {
            int count = opal_argv_count(names);
            opal_argv_delete(&count, &names, i, 1);
        }
    }
    if (excludes != wanted) {
        opal_argv_append_nosize(&names, "gpucoll");
    }
    char *list = opal_argv_join(names, ',');
    if (*list == '\0' || asprintf(&changed, "%s%s", excludes ? "^" : "", list) < 0) {
        changed = NULL;
    }
    free(list);
    opal_argv_free(names);
    return changed;
}

static void select_components(mca_base_framework_t *framework, char *selection)
{
    free(framework->framework_selection);
    framework->framework_selection = selection;
}

void mca_common_gpucoll_widen_selection(mca_base_framework_t *framework, const char *behind)
{
    opal_list_t *components = &framework->framework_components;

    if (framework->framework_selection == NULL ||
        strcmp(framework->framework_selection, "gpucoll") != 0) {
        return;
    }
    char *from_files = exclusions_in_files(framework->framework_name);
    const char *stock = from_files != NULL ? from_files : "^";

    stock = behind != NULL && *behind != '\0' ? behind : stock;
    /* MPI_T before MPI_Init has loaded every component already, and filters them later. */
    if (opal_list_get_size(components) == 1) {
        opal_list_item_t *ours = opal_list_remove_first(components);
        select_components(framework, with_gpucoll(stock, false));
        mca_base_framework_components_register(framework, MCA_BASE_REGISTER_DEFAULT);
        opal_list_append(components, ours);
    }
    select_components(framework, with_gpucoll(stock, true));
    free(from_files);
}

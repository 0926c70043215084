/* One module for each communicator. Making it is local; ranks first talk in the first call. */
#include "ompi/mca/coll/gpucoll/coll_gpucoll.h"

#include <string.h>

static void construct(mca_coll_gpucoll_module_t *module)
{
    memset(&module->super + 1, 0, sizeof *module - sizeof module->super);
}

static void destruct(mca_coll_gpucoll_module_t *module)
{
    if (module->track != NULL) {
        gpucoll_track_destroy(module->track);
    }
    if (module->stock_allreduce_module != NULL) {
        OBJ_RELEASE(module->stock_allreduce_module);
    }
}

static OBJ_CLASS_INSTANCE(mca_coll_gpucoll_module_t, mca_coll_base_module_t, construct, destruct);

/* Modules are enabled from the lowest priority up, so the table now holds what is behind us. */
static int enable(mca_coll_base_module_t *super, ompi_communicator_t *comm)
{
    mca_coll_gpucoll_module_t *module = (mca_coll_gpucoll_module_t *)super;

    if (comm->c_coll->coll_allreduce == NULL) {
        return OMPI_ERR_NOT_FOUND;
    }
    module->stock_allreduce = comm->c_coll->coll_allreduce;
    module->stock_allreduce_module = comm->c_coll->coll_allreduce_module;
    OBJ_RETAIN(module->stock_allreduce_module);
    return OMPI_SUCCESS;
}

mca_coll_base_module_t *mca_coll_gpucoll_comm_query(ompi_communicator_t *comm, int *priority)
{
    gpucoll_roster_t roster;

    if (mca_coll_gpucoll_parameters.priority < 0 || !mca_common_gpucoll_survey(comm, &roster)) {
        return NULL;
    }
    mca_coll_gpucoll_module_t *module = OBJ_NEW(mca_coll_gpucoll_module_t);
    if (module == NULL) {
        return NULL;
    }
    module->roster = roster;
    module->messenger.comm = comm;
    module->messenger.tag = MCA_COMMON_GPUCOLL_TAG_BLOCKING;
    module->super.coll_module_enable = enable;
    module->super.coll_allreduce = mca_coll_gpucoll_allreduce;
    *priority = mca_coll_gpucoll_parameters.priority;
    return &module->super;
}

gpucoll_track_t *mca_coll_gpucoll_track(mca_coll_gpucoll_module_t *module)
{
    if (module->track == NULL) {
        module->roster.agree = mca_common_gpucoll_agree;
        module->roster.messenger = &module->messenger;
        module->roster.host_only = mca_common_gpucoll_asserts_host_memory(module->messenger.comm);
        module->track =
            gpucoll_track_create(&module->roster, &mca_coll_gpucoll_parameters.settings);
    }
    return module->track;
}

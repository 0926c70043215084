/* The functions that Open MPI calls. Each only gathers its arguments. */
#include "ompi/mca/coll/gpucoll/coll_gpucoll.h"

#define ARGUMENTS(name, ...)                                                                       \
    &(mca_coll_gpucoll_arguments_t)                                                                \
    {                                                                                              \
        .collective = MCA_COLL_GPUCOLL_##name, __VA_ARGS__                                         \
    }

#define DEFINE_LATER_FORMS(slot, name, pack, ...)                                                  \
    static int start_##slot(__VA_ARGS__, ompi_request_t **request, mca_coll_base_module_t *module) \
    {                                                                                              \
        (void)comm;                                                                                \
        return mca_coll_gpucoll_start(module, pack, request);                                      \
    }                                                                                              \
    static int init_##slot(__VA_ARGS__, ompi_info_t *info, ompi_request_t **request,               \
                           mca_coll_base_module_t *module)                                         \
    {                                                                                              \
        (void)comm;                                                                                \
        return mca_coll_gpucoll_init(module, pack, info, request);                                 \
    }

#define DEFINE_FORMS(slot, name, pattern, signature)                                               \
    static int run_##slot(signature##_PARAMETERS, ompi_communicator_t *comm,                       \
                          mca_coll_base_module_t *module)                                          \
    {                                                                                              \
        (void)comm;                                                                                \
        return mca_coll_gpucoll_run(module, ARGUMENTS(name, signature##_PACK));                    \
    }                                                                                              \
    DEFINE_LATER_FORMS(slot, name, (ARGUMENTS(name, signature##_PACK)), signature##_PARAMETERS,    \
                       ompi_communicator_t *comm)

MCA_COLL_GPUCOLL_COLLECTIVES(DEFINE_FORMS)

/* These have no data, but libnbc numbers its calls as they come, so they take their turn. */
DEFINE_LATER_FORMS(barrier, Barrier, (ARGUMENTS(Barrier, .root = 0)), ompi_communicator_t *comm)

static int run_reduce_local(REDUCING_PARAMETERS, mca_coll_base_module_t *module)
{
    return mca_coll_gpucoll_run_local(module, ARGUMENTS(Reduce_local, REDUCING_PACK));
}

void mca_coll_gpucoll_offer(mca_coll_gpucoll_module_t *module)
{
#define OFFER(slot, function)                                                                      \
    module->stock.coll_##slot = module->comm->c_coll->coll_##slot;                                 \
    module->stock.coll_##slot##_module = module->comm->c_coll->coll_##slot##_module;               \
    if (module->stock.coll_##slot != NULL) {                                                       \
        OBJ_RETAIN(module->stock.coll_##slot##_module);                                            \
        module->super.coll_##slot = function;                                                      \
    }
#define OFFER_FORMS(slot, name, pattern, signature)                                                \
    OFFER(slot, run_##slot) OFFER(i##slot, start_##slot) OFFER(slot##_init, init_##slot)

    MCA_COLL_GPUCOLL_COLLECTIVES(OFFER_FORMS)
    OFFER(ibarrier, start_barrier)
    OFFER(barrier_init, init_barrier)
    OFFER(reduce_local, run_reduce_local)
}

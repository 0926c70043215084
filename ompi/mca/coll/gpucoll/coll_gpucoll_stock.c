/* The calls into the components behind us. */
#include "ompi/mca/coll/gpucoll/coll_gpucoll.h"

#include <string.h>

static int dispatch(const mca_coll_gpucoll_module_t *module, const mca_coll_gpucoll_arguments_t *a,
                    mca_coll_gpucoll_form_t form, ompi_info_t *info, ompi_request_t **request)
{
    const bool later =
        form != MCA_COLL_GPUCOLL_BLOCKING || a->collective == MCA_COLL_GPUCOLL_Reduce_local;
    const mca_coll_base_comm_coll_t *stock = later ? &module->stock : &module->inner;

#define CALL(slot, ...) stock->coll_##slot(__VA_ARGS__, stock->coll_##slot##_module)
#define CALL_LATER_FORM(slot, ...)                                                                 \
    (form == MCA_COLL_GPUCOLL_NONBLOCKING ? CALL(i##slot, __VA_ARGS__, request)                    \
                                          : CALL(slot##_init, __VA_ARGS__, info, request))
#define CASE(slot, name, pattern, signature)                                                       \
    case MCA_COLL_GPUCOLL_##name:                                                                  \
        return form == MCA_COLL_GPUCOLL_BLOCKING                                                   \
                   ? CALL(slot, signature##_UNPACK, module->comm)                                  \
                   : CALL_LATER_FORM(slot, signature##_UNPACK, module->comm);
    switch (a->collective) {
        MCA_COLL_GPUCOLL_COLLECTIVES(CASE)
    case MCA_COLL_GPUCOLL_Barrier:
        return CALL_LATER_FORM(barrier, module->comm);
    default:
        return CALL(reduce_local, REDUCING_UNPACK);
    }
}

int mca_coll_gpucoll_call_stock(mca_coll_gpucoll_module_t *module,
                                const mca_coll_gpucoll_arguments_t *arguments,
                                mca_coll_gpucoll_form_t form, ompi_info_t *info,
                                ompi_request_t **request)
{
    if (form != MCA_COLL_GPUCOLL_BLOCKING ||
        arguments->collective == MCA_COLL_GPUCOLL_Reduce_local) {
        return dispatch(module, arguments, form, info, request);
    }
    mca_coll_base_comm_coll_t *outer = module->comm->c_coll;

    module->comm->c_coll = &module->inner;
    const int error = dispatch(module, arguments, form, info, request);
    module->comm->c_coll = outer;
    return error;
}

static void do_nothing(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)in;
    (void)inout;
    (void)count;
    (void)type;
}

/* Stock algorithms cut by the element, so ours has the size of theirs. */
void mca_coll_gpucoll_release_early_ranks(const gpucoll_call_t *call, uint64_t bytes,
                                          uint32_t element_bytes)
{
    char nothing[bytes];
    mca_coll_gpucoll_arguments_t arguments = {
        .collective = MCA_COLL_GPUCOLL_Allreduce,
        .send = {MPI_IN_PLACE},
        .receive = {memset(nothing, 0, bytes), (int)(bytes / element_bytes)}};

    PMPI_Type_contiguous((int)element_bytes, MPI_BYTE, &arguments.receive.type);
    PMPI_Type_commit(&arguments.receive.type);
    PMPI_Op_create(do_nothing, 1, &arguments.op);
    mca_coll_gpucoll_call_stock(((const mca_coll_gpucoll_call_t *)call)->module, &arguments,
                                MCA_COLL_GPUCOLL_BLOCKING, NULL, NULL);
    PMPI_Op_free(&arguments.op);
    PMPI_Type_free(&arguments.receive.type);
}

#include "ompi/mca/common/gpucoll/common_gpucoll_compat.h"

#include <stdio.h>
#include <string.h>

#include "ompi/runtime/params.h"
#include "opal/util/info_subscriber.h"

#include "opal/mca/common/gpucoll/base/hash.h"

/*
 * Data that only one release has is weak. Under the other release the component then still loads,
 * and can say that it was built for another.
 */
#if OMPI_MAJOR_VERSION == 4
#include "opal/mca/pmix/pmix.h"
#include "opal/runtime/opal_params.h"

#pragma weak opal_built_with_cuda_support
#pragma weak opal_cuda_support
#pragma weak opal_pmix
#pragma weak opal_value_t_class
#define MODEX_GLOBAL OPAL_PMIX_GLOBAL
#define MODEX_UINT64 OPAL_UINT64
#define COMM_ID ompi_comm_get_cid
#else
#include "opal/mca/accelerator/base/base.h"
#include "opal/mca/pmix/pmix-internal.h"

#pragma weak opal_accelerator_base_selected_component
#pragma weak ompi_mpi_errors_abort
#define MODEX_GLOBAL PMIX_GLOBAL
#define MODEX_UINT64 PMIX_UINT64
/* The local id of one that was made from a group differs between its ranks. */
#define COMM_ID(comm) gpucoll_mix((comm)->c_contextid.cid_base, (comm)->c_contextid.cid_sub.u64)
#endif

void mca_common_gpucoll_lend_type_arrays(ompi_coll_base_nbc_request_t *request,
                                         ompi_datatype_t *const *sent,
                                         ompi_datatype_t *const *received)
{
#if OMPI_MAJOR_VERSION == 4
    if (request->super.req_complete_cb != NULL) {
        request->data.vecs.stypes = sent;
        request->data.vecs.rtypes = received;
    }
#else
    (void)request;
    (void)sent;
    (void)received;
#endif
}

bool mca_common_gpucoll_is_of_world(const ompi_communicator_t *comm)
{
#if OMPI_MAJOR_VERSION == 4
    (void)comm;
    return true;
#else
    return ompi_comm_instances_same(comm, MPI_COMM_WORLD);
#endif
}

bool mca_common_gpucoll_is_cuda_aware(void)
{
#if OMPI_MAJOR_VERSION == 4
    return opal_built_with_cuda_support && opal_cuda_support;
#else
    return strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name,
                  "cuda") == 0;
#endif
}

bool mca_common_gpucoll_info_value(opal_info_t *info, const char *key, char *value)
{
    int found = 0;

    if (info == NULL) {
        return false;
    }
#if OMPI_MAJOR_VERSION == 4
    opal_info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
#else
    opal_cstring_t *text = NULL;

    opal_info_get(info, key, &text, &found);
    if (found != 0) {
        snprintf(value, MPI_MAX_INFO_VAL + 1, "%s", text->string);
        OBJ_RELEASE(text);
    }
#endif
    return found != 0;
}

#if defined(OPAL_ENABLE_FT_MPI) && OPAL_ENABLE_FT_MPI
#pragma weak ompi_ftmpi_enabled
#define FAULT_TOLERANCE ompi_ftmpi_enabled
#define IS_REVOKED(comm) ((comm)->comm_revoked)
#define HAS_LOST_A_RANK(comm) ((comm)->coll_revoked)
#else
#define FAULT_TOLERANCE false
#define IS_REVOKED(comm) ((void)(comm), false)
#define HAS_LOST_A_RANK(comm) false
#endif

bool mca_common_gpucoll_fault_tolerance_is_on(void)
{
    return FAULT_TOLERANCE;
}

/* It only reads flags. */
static gpucoll_status_t check_comm(const void *owner)
{
    const ompi_communicator_t *comm = owner;

    if (IS_REVOKED(comm)) {
        return gpucoll_fail(GPUCOLL_ERR_REVOKED, "the communicator was revoked");
    }
    return HAS_LOST_A_RANK(comm)
               ? gpucoll_fail(GPUCOLL_ERR_PEER_LOST, "a rank of the communicator has failed")
               : GPUCOLL_OK;
}

static bool errors_are_fatal(const void *owner)
{
    const ompi_communicator_t *comm = owner;

#if OMPI_MAJOR_VERSION == 4
    /* A collective's request fails through the handler of MPI_COMM_WORLD. */
    return comm->error_handler == MPI_ERRORS_ARE_FATAL &&
           MPI_COMM_WORLD->error_handler == MPI_ERRORS_ARE_FATAL;
#else
    return comm->error_handler == MPI_ERRORS_ARE_FATAL || comm->error_handler == MPI_ERRORS_ABORT;
#endif
}

/* A rank that breaks a communicator keeps its id, so no later one has that id and those ranks. */
void mca_common_gpucoll_error_state_init(gpucoll_error_state_t *error_state,
                                         ompi_communicator_t *comm)
{
    uint64_t name = gpucoll_mix(0, COMM_ID(comm));

    for (int rank = 0; rank < ompi_comm_size(comm); rank++) {
        name = gpucoll_mix(name, ompi_group_get_proc_name(comm->c_local_group, rank).vpid);
    }
    *error_state = (gpucoll_error_state_t){.cause.name = name,
                                           .owner = comm,
                                           .check = FAULT_TOLERANCE ? check_comm : NULL,
                                           .errors_are_fatal = errors_are_fatal};
}

int mca_common_gpucoll_modex_send(const char *key, uint64_t value)
{
    int error;

    OPAL_MODEX_SEND_VALUE(error, MODEX_GLOBAL, (char *)key, &value, MODEX_UINT64);
    return error;
}

bool mca_common_gpucoll_modex_is_complete(void)
{
    return opal_pmix_collect_all_data && !opal_pmix_base_async_modex;
}

uint64_t mca_common_gpucoll_modex_receive(const char *key, opal_process_name_t name)
{
    uint64_t value = 0;
    uint64_t *place = &value;
    int error;

    OPAL_MODEX_RECV_VALUE(error, key, &name, &place, MODEX_UINT64);
    return error == OPAL_SUCCESS ? value : 0;
}

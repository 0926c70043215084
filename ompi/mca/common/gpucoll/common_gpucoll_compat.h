/* Everything that differs between the Open MPI releases that gpucoll builds against. */
#ifndef MCA_COMMON_GPUCOLL_COMPAT_H
#define MCA_COMMON_GPUCOLL_COMPAT_H

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/mca/coll/base/coll_base_util.h"
#include "ompi/mca/coll/coll.h"

#include "opal/mca/common/gpucoll/team/error_state.h"

#if OMPI_MAJOR_VERSION == 4
typedef mca_coll_base_component_2_0_0_t mca_common_gpucoll_coll_component_t;
#define MCA_COMMON_GPUCOLL_COLL_VERSION MCA_COLL_BASE_VERSION_2_0_0
#define MCA_COMMON_GPUCOLL_HAS_ISENDRECV 0
#define MCA_COMMON_GPUCOLL_RAISE_WITHOUT_HANDLE(error, call)                                       \
    OMPI_ERRHANDLER_INVOKE(MPI_COMM_WORLD, error, call)
#else
typedef mca_coll_base_component_2_4_0_t mca_common_gpucoll_coll_component_t;
#define MCA_COMMON_GPUCOLL_COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0
#define MCA_COMMON_GPUCOLL_HAS_ISENDRECV 1
#define MCA_COMMON_GPUCOLL_RAISE_WITHOUT_HANDLE OMPI_ERRHANDLER_NOHANDLE_INVOKE
#endif

#if defined(OPAL_ENABLE_FT_MPI) && OPAL_ENABLE_FT_MPI
#define MCA_COMMON_GPUCOLL_ERR_PROC_FAILED MPI_ERR_PROC_FAILED
#define MCA_COMMON_GPUCOLL_ERR_REVOKED MPI_ERR_REVOKED
#else
#define MCA_COMMON_GPUCOLL_ERR_PROC_FAILED MPI_ERR_OTHER
#define MCA_COMMON_GPUCOLL_ERR_REVOKED MPI_ERR_OTHER
#endif

/* Only from a component's open function. */
int mca_common_gpucoll_modex_send(const char *key, uint64_t value);

/* Whether values of processes on other nodes can be had without asking the network. */
bool mca_common_gpucoll_modex_is_complete(void);

/* 0 if the process sent none. */
uint64_t mca_common_gpucoll_modex_receive(const char *key, opal_process_name_t name);

/* `value` has room for MPI_MAX_INFO_VAL characters and the terminator. */
bool mca_common_gpucoll_info_value(opal_info_t *info, const char *key, char *value);

/*
 * As a w call completes, the bindings release its types through the caller's arrays. 4.1's Fortran
 * has freed those by then, so this puts copies in their place.
 */
void mca_common_gpucoll_lend_type_arrays(ompi_coll_base_nbc_request_t *request,
                                         ompi_datatype_t *const *sent,
                                         ompi_datatype_t *const *received);

/* False for one that comes from a session, where MPI_COMM_WORLD may not exist. */
bool mca_common_gpucoll_is_of_world(const ompi_communicator_t *comm);

bool mca_common_gpucoll_fault_tolerance_is_on(void);

/* Whether Open MPI's own sends and receives take GPU memory. */
bool mca_common_gpucoll_is_cuda_aware(void);

/* With what MPI knows of the communicator's failures. That must outlive it. */
void mca_common_gpucoll_error_state_init(gpucoll_error_state_t *error_state,
                                         ompi_communicator_t *comm);

#endif

/* What requests of collectives and of one-sided calls share. */
#include "ompi/mca/common/gpucoll/common_gpucoll.h"

/* MPI forbids freeing one that is not complete. */
int mca_common_gpucoll_free_request(ompi_request_t **request)
{
    if (!REQUEST_COMPLETE(*request)) {
        return MPI_ERR_REQUEST;
    }
    OMPI_REQUEST_FINI(*request);
    OBJ_RELEASE(*request);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

int mca_common_gpucoll_refuse_to_cancel(ompi_request_t *request, int complete)
{
    (void)request;
    (void)complete;
    return MPI_ERR_REQUEST;
}

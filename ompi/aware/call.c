/* What the user is told of a wrapped call. */
#include "ompi/aware/aware.h"

static gpucoll_object_t object_of(const gpucoll_aware_call_t *call)
{
    if (call->comm != NULL) {
        return mca_common_gpucoll_comm_object(call->comm);
    }
    return (gpucoll_object_t){.name = call->file != NULL ? basename(call->file->f_filename)
                                                         : "GPU memory"};
}

int gpucoll_aware_show(const gpucoll_aware_call_t *call, gpucoll_status_t status)
{
    return status == GPUCOLL_OK ? MPI_SUCCESS
                                : mca_common_gpucoll_show(status, call->name, object_of(call));
}

int gpucoll_aware_raise(const gpucoll_aware_call_t *call, int error)
{
    if (error == MPI_SUCCESS) {
        return error;
    }
    if (call->comm != NULL) {
        OMPI_ERRHANDLER_INVOKE(call->comm, error, call->name);
    } else if (call->file != NULL) {
        OMPI_ERRHANDLER_INVOKE(call->file, error, call->name);
    } else {
        MCA_COMMON_GPUCOLL_RAISE_WITHOUT_HANDLE(error, call->name);
    }
    return error;
}

void gpucoll_aware_report(const gpucoll_aware_call_t *call, const char *algorithm, uint64_t bytes)
{
    if ((gpucoll_observers & GPUCOLL_REPORT_BIT) != 0) {
        gpucoll_report_count(&(gpucoll_path_t){call->operation, algorithm, "-", "-", ""}, bytes,
                             GPUCOLL_UNTIMED);
    }
}

/* Messages that name the call and the window. */
#include "ompi/mca/osc/gpucoll/osc_gpucoll.h"

#include <stdarg.h>

#include "ompi/mca/common/gpucoll/common_gpucoll_observe.h"

int mca_osc_gpucoll_refuse(ompi_win_t *win, const char *call, int error_class, const char *format,
                           ...)
{
    char cause[GPUCOLL_MESSAGE_BYTES];
    const char *remedy = NULL;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (error_class == MPI_ERR_RMA_SYNC) {
        remedy = "MPI_Win_fence, MPI_Win_start, MPI_Win_lock and MPI_Win_lock_all open an\n"
                 "access epoch, and each has its own call to close it.";
    } else if (error_class == MPI_ERR_UNSUPPORTED_OPERATION) {
        remedy = "Create the window with the info key gpucoll_signal=true.";
    }
    mca_common_gpucoll_print_failure(call, mca_common_gpucoll_win_object(win), cause, remedy);
    return error_class;
}

int mca_osc_gpucoll_show(ompi_win_t *win, const char *call, gpucoll_status_t status)
{
    mca_common_gpucoll_print_failure(call, mca_common_gpucoll_win_object(win),
                                     gpucoll_explanation(), mca_common_gpucoll_remedy_for(status));
    return mca_common_gpucoll_class_of(status);
}

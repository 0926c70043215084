/* The library is no component, so the engine tells it when MPI ends. A new session may follow. */
#include "ompi/aware/aware.h"

static void close_library(void)
{
    gpucoll_aware_close_requests();
    mca_common_gpucoll_forget_layouts();
}

__attribute__((constructor)) static void attach_to_engine(void)
{
    gpucoll_engine_before_close = close_library;
}

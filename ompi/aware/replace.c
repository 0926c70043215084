/* MPI_Sendrecv_replace and its nonblocking form, which pack their buffer by the CPU. */
#include "ompi/aware/aware.h"

#define PARAMETERS(last)                                                                           \
    (void *buffer, int count, MPI_Datatype type, int destination, int send_tag, int source,        \
     int receive_tag, MPI_Comm comm, last)
#define ARGUMENTS(buffer, count, type, last)                                                       \
    (buffer, count, type, destination, send_tag, source, receive_tag, comm, last)

/* `...` are the arguments of `finish` after the error. */
#define WRAP(name, last_type, last, finish, ...)                                                   \
    GPUCOLL_AWARE_WRAP(name, PARAMETERS(last_type last), ARGUMENTS(buffer, count, type, last))     \
    {                                                                                              \
        gpucoll_aware_data_t data = {buffer, count, type};                                         \
        gpucoll_aware_staging_t *staging = stage("MPI_" #name, comm, &data);                       \
                                                                                                   \
        if (staging != NULL && staging->error != MPI_SUCCESS) {                                    \
            return gpucoll_aware_finish(staging, MPI_SUCCESS);                                     \
        }                                                                                          \
        return finish(staging,                                                                     \
                      GPUCOLL_AWARE_NEXT(name) ARGUMENTS(data.address, count, data.type, last),    \
                      ##__VA_ARGS__);                                                              \
    }

static gpucoll_aware_staging_t *stage(const char *name, MPI_Comm comm, gpucoll_aware_data_t *data)
{
    const gpucoll_aware_call_t call = {name, "sendrecv_replace", .comm = comm};

    return ompi_comm_invalid(comm) ? NULL : gpucoll_aware_stage(&call, data, true);
}

WRAP(Sendrecv_replace, MPI_Status *, status, gpucoll_aware_finish)
#if MCA_COMMON_GPUCOLL_HAS_ISENDRECV
WRAP(Isendrecv_replace, MPI_Request *, request, gpucoll_aware_finish_later, request)
#endif

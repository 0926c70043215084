/* A PMPI tool of a call that libgpucoll-aware wraps too. */
#include <mpi.h>
#include <stdio.h>

__attribute__((visibility("default"))) int MPI_Pack(const void *inbuf, int incount,
                                                    MPI_Datatype datatype, void *outbuf,
                                                    int outsize, int *position, MPI_Comm comm)
{
    fprintf(stderr, "the tool saw %s\n", __func__);
    return PMPI_Pack(inbuf, incount, datatype, outbuf, outsize, position, comm);
}

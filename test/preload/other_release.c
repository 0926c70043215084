/* Preloaded to make Open MPI name a release that gpucoll was not built for. */
#include <mpi.h>
#include <stdio.h>

int PMPI_Get_library_version(char *version, int *resultlen)
{
    *resultlen = sprintf(version, "Open MPI v%d.%d.%d0, package: a test", OMPI_MAJOR_VERSION,
                         OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);
    return MPI_SUCCESS;
}

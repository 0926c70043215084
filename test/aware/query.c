/* Built as a user would, with pkg-config. Its argument is the answer that it expects. */
#include <mpi.h>

#include <mpi-ext.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    const int expected = argc > 1 && *argv[1] == '1';
    const int before = MPIX_Query_cuda_support();

    MPI_Init(&argc, &argv);
    const int after = MPIX_Query_cuda_support();

    MPI_Finalize();
    printf("expected %d: %d before MPI_Init and %d after it; the macro is %d\n", expected, before,
           after, MPIX_CUDA_AWARE_SUPPORT);
    return before != expected || after != expected || MPIX_CUDA_AWARE_SUPPORT != 1;
}

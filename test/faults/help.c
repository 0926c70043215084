/* Errors are explained without the help file, whose parser other threads may be using. */
#include "test/faults/faults.h"

#include <dlfcn.h>

#include "test/streams/streams.h"

static int refuse_to_help(const char *file, const char *topic, ...)
{
    fail("%s was read for %s", file, topic);
}

TEST(errors_without_the_help_file, WITH_GPU)
{
    void **show_help = dlsym(RTLD_DEFAULT, "opal_show_help");
    void *opals = *show_help;
    buffer_t buffer = ints_create(DEVICE, 2);

    *show_help = (void *)refuse_to_help;
    redirect_imports("opal_show_help_string", (void *)refuse_to_help, false);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(error_class(MPI_Bcast(buffer.data, 2 - rank, MPI_INT, 0, MPI_COMM_WORLD)) ==
          MPI_ERR_TRUNCATE);
    CHECK(error_class(MPIX_Bcast_enqueue(buffer.data, 2, MPI_INT, 0, MPI_COMM_WORLD)) ==
          MPI_ERR_COMM);
    *show_help = opals;
    buffer_destroy(&buffer);
}

static char *find_no_help(void)
{
    return NULL;
}

/* Between nodes no rank speaks for all. */
TEST(merged_errors_when_descriptors_run_out, WITH_GPU)
{
    CUdeviceptr buffer;

    CUDA(cuMemAlloc(&buffer, 512));
    redirect_imports("opal_show_help_string", (void *)find_no_help, false);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(error_class(MPI_Bcast((void *)buffer, 1 << 22, MPI_INT, 0, MPI_COMM_WORLD)) ==
          MPI_ERR_BUFFER);
    CUDA(cuMemFree(buffer));
}

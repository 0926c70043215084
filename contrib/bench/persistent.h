/* Open MPI 4 has persistent collectives as an extension. */
#ifndef BENCH_PERSISTENT_H
#define BENCH_PERSISTENT_H

#include <mpi.h>

#include <mpi-ext.h>

#if OMPI_MAJOR_VERSION >= 5
#define PERSISTENT(name) MPI_##name##_init
#else
#define PERSISTENT(name) MPIX_##name##_init
#endif

#endif

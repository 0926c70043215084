suite_sources = \
    test/mpi/agreement.c \
    test/mpi/collectives.c \
    test/mpi/corners.c \
    test/mpi/cuda_state.c \
    test/mpi/errors.c \
    test/mpi/fast_paths.c \
    test/mpi/halves.c \
    test/mpi/host_ops.c \
    test/mpi/mappings.c \
    test/mpi/neighbors.c \
    test/mpi/nodes.c \
    test/mpi/reductions.c \
    test/mpi/reproducible.c \
    test/mpi/requests.c \
    test/mpi/resources.c \
    test/mpi/staging.c \
    test/mpi/staging_buffers.c \
    test/mpi/unmapped.c

check_PROGRAMS += test/mpi/suite test/mpi/without_driver

test_mpi_suite_SOURCES = $(suite_sources) $(support_sources)
test_mpi_suite_LDFLAGS = -no-install
test_mpi_suite_LDADD = ompi/libmpi_ext_gpucoll.la $(CUDA_PROGRAM_LIBS) -ldl -lm

if FORTRAN
check_DATA += test/mpi/modern_fortran
endif
test/mpi/modern_fortran: test/mpi/modern_fortran.f90 test/mpi/with_fortran.c test/mpi/with_fortran.inc
	$(AM_V_GEN)$(MKDIR_P) test/mpi && $(MPIFORT) $(CUDA_CPPFLAGS) -o $@ \
	    $(srcdir)/test/mpi/modern_fortran.f90 $(srcdir)/test/mpi/with_fortran.c $(CUDA_PROGRAM_LIBS)
CLEANFILES += test/mpi/modern_fortran
EXTRA_DIST += test/mpi/modern_fortran.f90 test/mpi/with_fortran.c test/mpi/with_fortran.inc

test_mpi_without_driver_SOURCES = test/mpi/without_driver.c
test_mpi_without_driver_LDADD = $(MPI_LIBS)

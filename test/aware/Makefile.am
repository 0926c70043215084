# It does not link libgpucoll-aware, which its cases preload.
check_PROGRAMS += test/aware/suite
test_aware_suite_SOURCES = \
    test/aware/aware.h \
    test/aware/errors.c \
    test/aware/files.c \
    test/aware/fixture.c \
    test/aware/packs.c \
    $(support_sources)
test_aware_suite_LDFLAGS = -no-install
test_aware_suite_LDADD = $(CUDA_PROGRAM_LIBS) -ldl -lm

check_LTLIBRARIES += test/aware/pmpi_tool.la
test_aware_pmpi_tool_la_SOURCES = test/aware/pmpi_tool.c
test_aware_pmpi_tool_la_CFLAGS = $(PLAIN_CFLAGS)
test_aware_pmpi_tool_la_LDFLAGS = -module -avoid-version -rpath /nowhere
test_aware_pmpi_tool_la_LIBADD = $(MPI_LIBS)

# These two are built as a user would build them.
aware_flags = $$(PKG_CONFIG_PATH=. pkg-config --cflags --libs gpucoll-aware)
check_DATA += test/aware/query
if FORTRAN
check_DATA += test/aware/fortran
endif
test/aware/query: test/aware/query.c gpucoll-aware-uninstalled.pc ompi/libgpucoll-aware.la
	$(AM_V_GEN)$(MKDIR_P) $(@D) && OMPI_CC='$(CC)' $(MPICC) $(SANITIZER) -pedantic $(WARNINGS) \
	    -o $@ $(srcdir)/$@.c $(aware_flags) $(MPI_LIBS)
test/aware/fortran: test/aware/fortran.f90 gpucoll-aware-uninstalled.pc ompi/libgpucoll-aware.la
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(MPIFORT) $(CUDA_CPPFLAGS) -o $@ $(srcdir)/$@.f90 \
	    $(srcdir)/test/mpi/with_fortran.c $(aware_flags) $(CUDA_PROGRAM_LIBS)
CLEANFILES += test/aware/fortran test/aware/query
EXTRA_DIST += test/aware/fortran.f90 test/aware/query.c

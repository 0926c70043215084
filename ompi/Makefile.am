common_sources = \
    ompi/mca/common/gpucoll/common_gpucoll.h \
    ompi/mca/common/gpucoll/common_gpucoll_blocking_team.c \
    ompi/mca/common/gpucoll/common_gpucoll_buffer.h \
    ompi/mca/common/gpucoll/common_gpucoll_compat.c \
    ompi/mca/common/gpucoll/common_gpucoll_compat.h \
    ompi/mca/common/gpucoll/common_gpucoll_component.c \
    ompi/mca/common/gpucoll/common_gpucoll_dense.c \
    ompi/mca/common/gpucoll/common_gpucoll_dense.h \
    ompi/mca/common/gpucoll/common_gpucoll_help.c \
    ompi/mca/common/gpucoll/common_gpucoll_host_ops.c \
    ompi/mca/common/gpucoll/common_gpucoll_layout.c \
    ompi/mca/common/gpucoll/common_gpucoll_load.c \
    ompi/mca/common/gpucoll/common_gpucoll_members.c \
    ompi/mca/common/gpucoll/common_gpucoll_oob.c \
    ompi/mca/common/gpucoll/common_gpucoll_reduction.c \
    ompi/mca/common/gpucoll/common_gpucoll_request.c \
    ompi/mca/common/gpucoll/common_gpucoll_variables.c

lib_LTLIBRARIES += ompi/libmpi_ext_gpucoll.la
ompi_libmpi_ext_gpucoll_la_SOURCES = \
    ompi/mpiext/gpucoll/half_ops.c \
    ompi/mpiext/gpucoll/half_ops.h \
    ompi/mpiext/gpucoll/profiler.c \
    ompi/mpiext/gpucoll/stream.c \
    ompi/mpiext/gpucoll/stream.h
ompi_libmpi_ext_gpucoll_la_LDFLAGS = $(PLUGIN_LDFLAGS)
ompi_libmpi_ext_gpucoll_la_LIBADD = opal/libgpucoll.la $(OMPI_LIBS)
include_HEADERS = \
    ompi/mpiext/gpucoll/mpi-ext-gpucoll.h \
    ompi/mpiext/gpucoll/mpi-ext-gpucoll-channels.h \
    opal/mca/common/gpucoll/observe/include/gpucoll-profiler.h \
    $(device_headers)

dist_component_DATA = ompi/mca/common/gpucoll/help-mpi-common-gpucoll.txt

# A component looks for its messages beside itself, in the build tree too.
noinst_DATA += components/.libs/help-mpi-common-gpucoll.txt
components/.libs/help-mpi-common-gpucoll.txt: ompi/mca/common/gpucoll/help-mpi-common-gpucoll.txt
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(INSTALL_DATA) $(srcdir)/ompi/mca/common/gpucoll/$(@F) $@

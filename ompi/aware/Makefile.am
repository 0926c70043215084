lib_LTLIBRARIES += ompi/libgpucoll-aware.la
ompi_libgpucoll_aware_la_SOURCES = \
    ompi/aware/aware.h \
    ompi/aware/buffer.c \
    ompi/aware/call.c \
    ompi/aware/chain.c \
    ompi/aware/chain.h \
    ompi/aware/file.c \
    ompi/aware/lifecycle.c \
    ompi/aware/pack.c \
    ompi/aware/query.c \
    ompi/aware/replace.c \
    ompi/aware/request.c \
    ompi/aware/staging.c \
    ompi/mca/common/gpucoll/common_gpucoll_dense.c \
    ompi/mca/common/gpucoll/common_gpucoll_help.c \
    ompi/mca/common/gpucoll/common_gpucoll_layout.c \
    ompi/mca/common/gpucoll/common_gpucoll_request.c
ompi_libgpucoll_aware_la_LDFLAGS = $(PLUGIN_LDFLAGS)
ompi_libgpucoll_aware_la_LIBADD = ompi/libforecast.la opal/libgpucoll.la $(MPI_LIBS) -ldl

noinst_LTLIBRARIES += ompi/libforecast.la
ompi_libforecast_la_SOURCES = \
    ompi/mca/common/gpucoll/common_gpucoll_forecast.c \
    ompi/mca/common/gpucoll/common_gpucoll_forecast.h
ompi_libforecast_la_LIBADD = -lopen-pal

# In a folder of its own, so that only `pkg-config gpucoll-aware` puts it before Open MPI's.
awareincludedir = $(includedir)/gpucoll-aware
awareinclude_HEADERS = ompi/aware/include/mpi-ext.h
pkgconfig_DATA += gpucoll-aware.pc

# The build tree's launcher. `make install` fills in its own.
noinst_SCRIPTS = contrib/tools/gpucoll-run
contrib/tools/gpucoll-run: contrib/tools/gpucoll-run.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
	sed 's|[@]libdir@|$(abs_builddir)/ompi/.libs|' $(srcdir)/$@.in >$@ && chmod 755 $@
CLEANFILES += contrib/tools/gpucoll-run
EXTRA_DIST += contrib/tools/gpucoll-run.in

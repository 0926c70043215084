bench_sources = \
    contrib/bench/arguments.c \
    contrib/bench/arguments.h \
    contrib/bench/bench.h \
    contrib/bench/calls.c \
    contrib/bench/calls.h \
    contrib/bench/cell.c \
    contrib/bench/cell.h \
    contrib/bench/collectives.c \
    contrib/bench/costs.c \
    contrib/bench/csv.c \
    contrib/bench/csv.h \
    contrib/bench/floor.c \
    contrib/bench/gpu.c \
    contrib/bench/host.c \
    contrib/bench/kernels.h \
    contrib/bench/loops.c \
    contrib/bench/main.c \
    contrib/bench/matrix.c \
    contrib/bench/memory.c \
    contrib/bench/memory.h \
    contrib/bench/mpi.c \
    contrib/bench/nccl.c \
    contrib/bench/nccl_library.c \
    contrib/bench/nccl_library.h \
    contrib/bench/options.c \
    contrib/bench/options.h \
    contrib/bench/patterns.c \
    contrib/bench/persistent.h

bin_PROGRAMS = contrib/tools/gpucoll-info contrib/tools/gpucoll-tune

contrib_tools_gpucoll_info_SOURCES = contrib/tools/info.c contrib/tools/cluster.c \
    contrib/tools/cluster.h contrib/tools/parameters.c \
    contrib/tools/parameters.h contrib/tools/patterns.c contrib/tools/patterns.h
contrib_tools_gpucoll_info_LDADD = ompi/libforecast.la opal/libgpucoll.la $(MPI_LIBS) -ldl -lm

contrib_tools_gpucoll_tune_SOURCES = contrib/tools/tune.c contrib/tools/fit.c \
    contrib/tools/patterns.c contrib/tools/trials.c contrib/tools/trials.h
contrib_tools_gpucoll_tune_LDADD = opal/libgpucoll.la $(CUDA_PROGRAM_LIBS) -lm

noinst_PROGRAMS += contrib/bench/bench

contrib_bench_bench_SOURCES = $(bench_sources) contrib/bench/enqueued.c contrib/bench/stream.c
contrib_bench_bench_LDFLAGS = -no-install
contrib_bench_bench_LDADD = ompi/libmpi_ext_gpucoll.la $(CUDA_PROGRAM_LIBS) -ldl

include contrib/bench/channels/Makefile.am
include contrib/bench/messages/Makefile.am
include contrib/bench/network/Makefile.am
include contrib/bench/windows/Makefile.am
include contrib/examples/Makefile.am
include contrib/install/Makefile.am

bench_gpu_object = contrib/bench/gpu.$(OBJEXT)
$(bench_gpu_object): contrib/bench/kernels.fatbin

contrib/%.fatbin: contrib/%.cu contrib/%.h config.status
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(NVCC) $(NVCC_FLAGS) $(CUDA_GENCODE) -fatbin -o $@ $<

CLEANFILES += contrib/bench/kernels.fatbin
EXTRA_DIST += contrib/bench/frameworks.py contrib/bench/kernels.cu contrib/bench/plot.py \
    contrib/bench/targets.py
EXTRA_DIST += contrib/bench/instructions.c contrib/bench/instructions.py

# Exports for using the build tree's own components, with nothing installed.
.PHONY: env.sh
env.sh: all
	$(AM_V_GEN)$(srcdir)/contrib/environment '$(abs_builddir)' '$(MPI_BINDIR)' '$(CUDA_HOME)' > $@

CLEANFILES += env.sh
EXTRA_DIST += contrib/environment contrib/gpu-pass contrib/quickstart

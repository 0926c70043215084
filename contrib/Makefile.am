bench_sources = \
    contrib/bench/bench.h \
    contrib/bench/costs.c \
    contrib/bench/floor.c \
    contrib/bench/gpu.c \
    contrib/bench/kernels.h \
    contrib/bench/loops.c \
    contrib/bench/main.c \
    contrib/bench/mpi.c \
    contrib/bench/nccl.c

noinst_PROGRAMS += contrib/examples/allreduce contrib/bench/bench

contrib_examples_allreduce_SOURCES = contrib/examples/allreduce.c
contrib_examples_allreduce_LDADD = $(CUDA_PROGRAM_LIBS)

contrib_bench_bench_SOURCES = $(bench_sources)
contrib_bench_bench_LDADD = $(CUDA_PROGRAM_LIBS) -ldl

bench_gpu_object = contrib/bench/gpu.$(OBJEXT)
$(bench_gpu_object): contrib/bench/kernels.fatbin

contrib/bench/kernels.fatbin: contrib/bench/kernels.cu contrib/bench/kernels.h config.status
	$(AM_V_GEN)$(MKDIR_P) contrib/bench && \
	$(NVCC) $(NVCC_FLAGS) $(CUDA_GENCODE) -fatbin -o $@ $(srcdir)/contrib/bench/kernels.cu

CLEANFILES += contrib/bench/kernels.fatbin
EXTRA_DIST += contrib/bench/kernels.cu

# Exports for using the build tree's own components, with nothing installed.
.PHONY: env.sh
env.sh: all
	$(AM_V_GEN)$(srcdir)/contrib/environment '$(abs_builddir)' '$(MPI_BINDIR)' '$(CUDA_HOME)' > $@

CLEANFILES += env.sh
EXTRA_DIST += contrib/environment contrib/gpu-pass contrib/quickstart

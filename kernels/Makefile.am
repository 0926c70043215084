kernel_sources = \
    kernels/kernels.cu \
    kernels/barrier.cuh \
    kernels/buffer.cuh \
    kernels/combine.cuh \
    kernels/device.cuh \
    kernels/fifo.cuh \
    kernels/frame.cuh \
    kernels/move.cuh \
    kernels/packet.cuh \
    kernels/packets.cuh \
    kernels/protocol_ll.cuh \
    kernels/protocol_simple.cuh \
    kernels/repack.cuh \
    kernels/short_move.cuh \
    kernels/steps.cuh \
    kernels/arguments.h \
    kernels/half.h \
    kernels/lane.h \
    kernels/program.h \
    kernels/reduction.h \
    kernels/shared.h \
    kernels/strides.h

EXTRA_DIST += $(kernel_sources)
CLEANFILES += kernels/kernels.fatbin

kernels/kernels.fatbin: $(kernel_sources) config.status
	$(AM_V_GEN)$(MKDIR_P) kernels && \
	$(NVCC) $(NVCC_FLAGS) $(CUDA_GENCODE) --threads 0 -fatbin -o $@ $(srcdir)/kernels/kernels.cu

check_DATA = kernels/kernels.ptx
CLEANFILES += kernels/kernels.ptx

kernels/kernels.ptx: $(kernel_sources) config.status
	$(AM_V_GEN)$(MKDIR_P) kernels && \
	$(NVCC) $(NVCC_FLAGS) -arch=$(CUDA_PTX_ARCH) -ptx -o $@ $(srcdir)/kernels/kernels.cu

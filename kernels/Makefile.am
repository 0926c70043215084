kernel_sources = \
    kernels/accumulate.cuh \
    kernels/accumulate.h \
    kernels/arena.h \
    kernels/arguments.h \
    kernels/buffer.cuh \
    kernels/combine.cuh \
    kernels/copy_list.cuh \
    kernels/device.cuh \
    kernels/fifo.cuh \
    kernels/frame.cuh \
    kernels/gpucoll-window.h \
    kernels/half.h \
    kernels/trigger.cuh \
    kernels/kernels.cu \
    kernels/scratch.h \
    kernels/line.cuh \
    kernels/line_test.cuh \
    kernels/move.cuh \
    kernels/multicast.cuh \
    kernels/multimem.h \
    kernels/packet.cuh \
    kernels/program.h \
    kernels/protocol_ll.cuh \
    kernels/protocol_ll128.cuh \
    kernels/protocol_simple.cuh \
    kernels/reduce_copy.cuh \
    kernels/reduction.h \
    kernels/fused.cuh \
    kernels/fused.h \
    kernels/fused_channel.cuh \
    kernels/fused_enqueued.cuh \
    kernels/fused_list.cuh \
    kernels/fused_packets.cuh \
    kernels/fused_pausing.cuh \
    kernels/fused_pipeline.cuh \
    kernels/fused_strided.cuh \
    kernels/fused_windows.cuh \
    kernels/repack.cuh \
    kernels/shared.h \
    kernels/short_move.cuh \
    kernels/signals.cuh \
    kernels/signals.h \
    kernels/steps.cuh \
    kernels/strides.h

# For programs' own kernels.
device_headers = \
    kernels/gpucoll-access.cuh \
    kernels/gpucoll-channel.h \
    kernels/gpucoll-copy.cuh \
    kernels/gpucoll-port.cuh \
    kernels/gpucoll-waits.cuh \
    kernels/gpucoll-window.h \
    kernels/mpi-ext-gpucoll.cuh

# A fused multiply-add would round a complex product otherwise than the host does.
KERNEL_FLAGS = $(NVCC_FLAGS) -fmad=false

EXTRA_DIST += $(kernel_sources)
EXTRA_DIST += kernels/empty.cu
CLEANFILES += kernels/empty.fatbin kernels/kernels.fatbin

kernels/empty.fatbin: kernels/empty.cu config.status
	$(AM_V_GEN)$(MKDIR_P) kernels && \
	$(NVCC) $(NVCC_FLAGS) $(CUDA_GENCODE) -fatbin -o $@ $(srcdir)/kernels/empty.cu

kernels/kernels.fatbin: $(kernel_sources) config.status
	$(AM_V_GEN)$(MKDIR_P) kernels && \
	$(NVCC) $(KERNEL_FLAGS) $(CUDA_GENCODE) --threads 0 -fatbin -o $@ $(srcdir)/kernels/kernels.cu

check_DATA = kernels/kernels.ptx
CLEANFILES += kernels/kernels.ptx

kernels/kernels.ptx: $(kernel_sources) config.status
	$(AM_V_GEN)$(MKDIR_P) kernels && \
	$(NVCC) $(KERNEL_FLAGS) -arch=$(CUDA_PTX_ARCH) -ptx -o $@ $(srcdir)/kernels/kernels.cu

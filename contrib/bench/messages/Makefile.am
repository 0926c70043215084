noinst_PROGRAMS += contrib/bench/messages/bench
contrib_bench_messages_bench_SOURCES = \
    contrib/bench/arguments.c \
    contrib/bench/collectives.c \
    contrib/bench/csv.c \
    contrib/bench/gpu.c \
    contrib/bench/loops.c \
    contrib/bench/memory.c \
    contrib/bench/nccl_library.c \
    contrib/bench/messages/data.c \
    contrib/bench/messages/grid.c \
    contrib/bench/messages/grid.h \
    contrib/bench/messages/halo.c \
    contrib/bench/messages/host.c \
    contrib/bench/messages/main.c \
    contrib/bench/messages/measure.c \
    contrib/bench/messages/messages.h \
    contrib/bench/messages/options.c \
    contrib/bench/messages/pending.c \
    contrib/bench/messages/pingpong.c
# The new tags let LD_LIBRARY_PATH put another Open MPI under the same program.
contrib_bench_messages_bench_LDFLAGS = -no-install -Wl,--enable-new-dtags
contrib_bench_messages_bench_LDADD = $(CUDA_PROGRAM_LIBS) -ldl

EXTRA_DIST += contrib/bench/message_targets.py

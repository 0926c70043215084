faults_suite_sources = \
    test/faults/abort_messages.c \
    test/faults/channels.c \
    test/faults/collectives.c \
    test/faults/faults.h \
    test/faults/help.c \
    test/faults/hooks.c \
    test/faults/last_resort.c \
    test/faults/ledger.c \
    test/faults/libraries.c \
    test/faults/messages.c \
    test/faults/points.c \
    test/faults/sends.c \
    test/faults/streams.c \
    test/faults/sweep.c \
    test/faults/windows.c

check_PROGRAMS += test/faults/suite
test_faults_suite_SOURCES = $(faults_suite_sources) test/channels/fixture.c test/messages/data.c \
    test/streams/line.c $(support_sources)
test_faults_suite_LDFLAGS = -no-install
test_faults_suite_LDADD = ompi/libmpi_ext_gpucoll.la opal/libgpucoll.la $(CUDA_PROGRAM_LIBS) -ldl

faults_channels_object = test/faults/channels.$(OBJEXT)
$(faults_channels_object): test/channels/kernels.fatbin

# These need no hooks, and build on the cases and helpers of the programs that they join.
test_mpi_suite_SOURCES += test/faults/shortage.c test/faults/stalls.c
test_windows_suite_SOURCES += \
    test/faults/window_failures.c \
    test/faults/window_freeing.c \
    test/faults/window_losses.c

sim_sources = \
    test/sim/channel_kernels.cpp \
    test/sim/context.cpp \
    test/sim/copy.cpp \
    test/sim/driver.cpp \
    test/sim/fibers.cpp \
    test/sim/graph.cpp \
    test/sim/green.cpp \
    test/sim/kernels.cpp \
    test/sim/kernels/device.cuh \
    test/sim/kernels/gpucoll-access.cuh \
    test/sim/launch.cpp \
    test/sim/memory.cpp \
    test/sim/multicast.cpp \
    test/sim/multimem.cpp \
    test/sim/sharing.cpp \
    test/sim/sim.h \
    test/sim/stream.cpp \
    test/sim/stream.h \
    test/sim/thread.h \
    test/sim/values.cpp \
    test/sim/waits.cpp \
    test/sim/wiring.h

# The simulator is never installed; -rpath only makes libtool build it as a shared library.
noinst_LTLIBRARIES += test/sim/libcuda.la
test_sim_libcuda_la_SOURCES = $(sim_sources)
test_sim_libcuda_la_CPPFLAGS = -I$(top_srcdir) $(PUBLIC_CPPFLAGS) $(CUDA_CPPFLAGS)
test_sim_libcuda_la_CXXFLAGS = -std=c++17 -pthread -fvisibility=hidden $(WARNINGS)
test_sim_libcuda_la_LDFLAGS = -rpath /nowhere -version-number 1 -Wl,-Bsymbolic -Wl,-z,nodelete
test_sim_libcuda_la_LIBADD = -ldl

noinst_LTLIBRARIES += test/sim/libnvidia-ml.la
test_sim_libnvidia_ml_la_SOURCES = test/sim/nvml/nvml.cpp
test_sim_libnvidia_ml_la_CXXFLAGS = -std=c++17 $(WARNINGS)
test_sim_libnvidia_ml_la_LDFLAGS = -rpath /nowhere -version-number 1

support_sources = \
    contrib/bench/calls.c \
    test/support/arrivals.c \
    test/support/buffers.c \
    test/support/calls.h \
    test/support/contexts.c \
    test/support/groups.c \
    test/support/groups.h \
    test/support/out_of_sight.c \
    test/support/reference.c \
    test/support/resident.c \
    test/support/sums.c \
    test/support/support.c \
    test/support/support.h \
    test/support/types.c

engine_suite_sources = \
    test/engine/engine.c \
    test/engine/service.c \
    test/sim/contract.c

check_PROGRAMS += test/engine/suite test/unit/schedules

test_engine_suite_SOURCES = $(engine_suite_sources) $(support_sources)
test_engine_suite_LDFLAGS = -no-install
test_engine_suite_LDADD = opal/libgpucoll.la $(CUDA_PROGRAM_LIBS) -ldl

include test/engine/network.am
include test/windows/Makefile.am

test_unit_schedules_SOURCES = test/unit/machine.cpp test/unit/machine.h test/unit/schedules.cpp \
    test/unit/trial.cpp test/unit/trial.h
test_unit_schedules_CXXFLAGS = -std=c++17 $(WARNINGS) $(SANITIZER)
test_unit_schedules_LDADD = opal/libplan.la

check_LTLIBRARIES = test/preload/fake_hostname.la test/preload/other_release.la
test_preload_fake_hostname_la_SOURCES = test/preload/fake_hostname.c
test_preload_fake_hostname_la_CFLAGS = $(PLAIN_CFLAGS)
test_preload_fake_hostname_la_LDFLAGS = -module -avoid-version -rpath /nowhere
test_preload_other_release_la_SOURCES = test/preload/other_release.c
test_preload_other_release_la_CFLAGS = $(PLAIN_CFLAGS)
test_preload_other_release_la_LDFLAGS = -module -avoid-version -rpath /nowhere

check_LTLIBRARIES += test/preload/keep_loaded.la
test_preload_keep_loaded_la_SOURCES = test/preload/keep_loaded.c
test_preload_keep_loaded_la_CFLAGS = $(PLAIN_CFLAGS)
test_preload_keep_loaded_la_LDFLAGS = -module -avoid-version -rpath /nowhere

# The lists of cases, and the scripts that cases run.
EXTRA_DIST += $(srcdir)/test/*/*.py
EXTRA_DIST += test/case.py test/fake-node test/guest test/run.py test/sanitizers.py test/site.conf \
    test/topologies test/tsan.supp

include test/aware/Makefile.am
include test/channels/Makefile.am
include test/contexts/Makefile.am
include test/fuzz/Makefile.am
include test/host/Makefile.am
include test/messages/Makefile.am
include test/mpi/Makefile.am
include test/observe/Makefile.am
include test/soak/Makefile.am
include test/streams/Makefile.am
include test/transport/Makefile.am
# Last, since it adds to the programs of others.
include test/faults/Makefile.am

.PHONY: test-programs
test-programs: env.sh $(check_PROGRAMS) $(check_LTLIBRARIES) $(check_DATA)

check-local: test-programs
	python3 -B $(srcdir)/test/run.py $(TEST_PATTERN)

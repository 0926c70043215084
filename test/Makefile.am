sim_sources = \
    test/sim/context.cpp \
    test/sim/copy.cpp \
    test/sim/driver.cpp \
    test/sim/fibers.cpp \
    test/sim/kernels.cpp \
    test/sim/launch.cpp \
    test/sim/memory.cpp \
    test/sim/sharing.cpp \
    test/sim/stream.cpp \
    test/sim/sim.h \
    test/sim/thread.h \
    test/sim/kernels/device.cuh

# The simulator is never installed; -rpath only makes libtool build it as a shared library.
noinst_LTLIBRARIES += test/sim/libcuda.la
test_sim_libcuda_la_SOURCES = $(sim_sources)
test_sim_libcuda_la_CPPFLAGS = -I$(top_srcdir) $(CUDA_CPPFLAGS)
test_sim_libcuda_la_CXXFLAGS = -std=c++17 -pthread -fvisibility=hidden $(WARNINGS)
test_sim_libcuda_la_LDFLAGS = -rpath /nowhere -version-number 1 -Wl,-Bsymbolic -Wl,-z,nodelete

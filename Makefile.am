ACLOCAL_AMFLAGS = -I config

# Open MPI's headers define the PACKAGE_* macros that would otherwise be passed here.
DEFS = -D_GNU_SOURCE $(VERSION_CPPFLAGS)

WARNINGS = -Wall -Wextra -Wshadow -Wundef -Wpointer-arith
# Installed headers include each other by their bare names.
PUBLIC_CPPFLAGS = -I$(top_srcdir)/kernels -I$(top_srcdir)/ompi/mpiext/gpucoll
NVCC_FLAGS = -std=c++17 -I$(top_srcdir) $(PUBLIC_CPPFLAGS)
if WERROR
WARNINGS += -Werror
NVCC_FLAGS += -Werror=all-warnings
endif

AM_CPPFLAGS = -I$(top_srcdir) $(CUDA_CPPFLAGS) $(OMPI_CPPFLAGS) $(PUBLIC_CPPFLAGS) \
    -idirafter $(top_srcdir)/config/shims
PLAIN_CFLAGS = -std=gnu11 -pthread -fvisibility=hidden $(WARNINGS) -Wstrict-prototypes
AM_CFLAGS = $(PLAIN_CFLAGS) $(SANITIZER)

# For host code alone: the simulator stands for a GPU, and preloads get into mpirun too.
if TSAN
SANITIZER = -fsanitize=thread -Wno-tsan
else
if ASAN
# MPI adds displacements to null and to shifted pointers, and counts on their wrapping.
SANITIZER = -fsanitize=address,undefined -fno-sanitize=pointer-overflow -fno-sanitize-recover=all \
    -fno-omit-frame-pointer $(FUZZING)
endif
endif
if FUZZ
# Unlike gcc, clang warns of the fields that an initializer leaves zero.
FUZZING = -fsanitize=fuzzer-no-link -Wno-missing-field-initializers
endif

# Threads and attribute callbacks outlive a component's closing, so our code stays mapped. Symbols
# bind lazily, so that under another Open MPI the component gets far enough to say so.
PLUGIN_LDFLAGS = -Wl,-z,nodelete -Wl,-z,lazy -Wl,-rpath,$(libdir)
COMPONENT_LDFLAGS = -module -avoid-version $(PLUGIN_LDFLAGS)

# Programs link the toolkit's stub, and find the driver or the simulator when they run.
CUDA_PROGRAM_LIBS = $(MPI_LIBS) -L$(CUDA_HOME)/lib64/stubs -lcuda

lib_LTLIBRARIES =
component_LTLIBRARIES =
noinst_LTLIBRARIES =
noinst_PROGRAMS =
noinst_DATA =
check_PROGRAMS =
CLEANFILES =
EXTRA_DIST = autogen.sh config/shims docs

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = gpucoll.pc

include kernels/Makefile.am
include opal/Makefile.am
include ompi/Makefile.am
include ompi/mca/pml/gpucoll/Makefile.am
include ompi/aware/Makefile.am
include ompi/mca/coll/gpucoll/Makefile.am
include ompi/mca/osc/gpucoll/Makefile.am
include contrib/Makefile.am
include test/Makefile.am

.PHONY: print-lint-flags
print-lint-flags:
	@echo -I. $(DEFS) $(CUDA_CPPFLAGS) $(OMPI_CPPFLAGS) -idirafter config/shims \
	    -Iompi/mpiext/gpucoll -Ikernels \
	    '-DGPUCOLL_CUDA_ARCHS=""'

check_PROGRAMS += test/host/suite

test_host_suite_SOURCES = \
    test/host/ahead.c \
    test/host/pending.c \
    test/host/unnoticed.c \
    $(support_sources)
test_host_suite_LDFLAGS = -no-install
test_host_suite_LDADD = ompi/libmpi_ext_gpucoll.la opal/libgpucoll.la $(CUDA_PROGRAM_LIBS) -ldl -lm

check_PROGRAMS += test/contexts/suite
test_contexts_suite_SOURCES = \
    test/contexts/busy.c \
    test/contexts/captures.c \
    test/contexts/own.c \
    test/streams/line.c \
    test/streams/streams.h \
    $(support_sources)
test_contexts_suite_LDFLAGS = -no-install
test_contexts_suite_LDADD = ompi/libmpi_ext_gpucoll.la opal/libgpucoll.la $(CUDA_PROGRAM_LIBS) -ldl -lm

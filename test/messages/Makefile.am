check_PROGRAMS += test/messages/suite

test_messages_suite_SOURCES = \
    test/messages/data.c \
    test/messages/messages.h \
    test/messages/random.c \
    $(support_sources)
test_messages_suite_LDFLAGS = -no-install
test_messages_suite_LDADD = ompi/libmpi_ext_gpucoll.la opal/libgpucoll.la $(CUDA_PROGRAM_LIBS) -ldl -lm

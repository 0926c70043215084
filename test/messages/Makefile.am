check_PROGRAMS += test/messages/suite

test_messages_suite_SOURCES = \
    test/messages/calls.c \
    test/messages/data.c \
    test/messages/errors.c \
    test/messages/messages.h \
    test/messages/order.c \
    test/messages/random.c \
    test/messages/resources.c \
    $(support_sources)
test_messages_suite_LDFLAGS = -no-install
test_messages_suite_LDADD = ompi/libmpi_ext_gpucoll.la opal/libgpucoll.la $(CUDA_PROGRAM_LIBS) -ldl -lm

check_PROGRAMS += test/transport/suite
test_transport_suite_SOURCES = \
    test/transport/connections.c \
    test/transport/faults.c \
    test/transport/pair.c \
    test/transport/pair.h \
    test/transport/transfers.c \
    test/transport/ucx.c \
    test/support/buffers.c \
    test/support/support.c
test_transport_suite_CPPFLAGS = $(AM_CPPFLAGS) $(VERBS_CPPFLAGS)
test_transport_suite_LDFLAGS = -no-install
test_transport_suite_LDADD = opal/libgpucoll.la $(CUDA_PROGRAM_LIBS) -ldl

if VERBS
test_transport_suite_SOURCES += test/transport/verbs.c
check_LTLIBRARIES += test/preload/mock_verbs.la
endif
test_preload_mock_verbs_la_SOURCES = test/preload/mock_verbs.c
test_preload_mock_verbs_la_CPPFLAGS = $(VERBS_CPPFLAGS)
test_preload_mock_verbs_la_CFLAGS = $(PLAIN_CFLAGS)
test_preload_mock_verbs_la_LDFLAGS = -module -avoid-version -rpath /nowhere
test_preload_mock_verbs_la_LIBADD = $(VERBS_LIBS) -ldl

if UCX
check_LTLIBRARIES += test/preload/mock_ucx.la
endif
test_preload_mock_ucx_la_SOURCES = test/preload/mock_ucx.c
test_preload_mock_ucx_la_CPPFLAGS = $(CUDA_CPPFLAGS) $(UCX_CPPFLAGS)
test_preload_mock_ucx_la_CFLAGS = $(PLAIN_CFLAGS)
test_preload_mock_ucx_la_LDFLAGS = -module -avoid-version -rpath /nowhere
test_preload_mock_ucx_la_LIBADD = -ldl

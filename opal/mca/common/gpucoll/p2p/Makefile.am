opal_libgpucoll_la_SOURCES += \
    opal/mca/common/gpucoll/p2p/buffers.c \
    opal/mca/common/gpucoll/p2p/buffers.h \
    opal/mca/common/gpucoll/p2p/device.c \
    opal/mca/common/gpucoll/p2p/device.h \
    opal/mca/common/gpucoll/p2p/outbox.c \
    opal/mca/common/gpucoll/p2p/outbox.h \
    opal/mca/common/gpucoll/p2p/p2p.c \
    opal/mca/common/gpucoll/p2p/p2p.h \
    opal/mca/common/gpucoll/p2p/pages.c \
    opal/mca/common/gpucoll/p2p/pages.h \
    opal/mca/common/gpucoll/p2p/pending.c \
    opal/mca/common/gpucoll/p2p/pending.h \
    opal/mca/common/gpucoll/p2p/progress.c \
    opal/mca/common/gpucoll/p2p/progress.h \
    opal/mca/common/gpucoll/p2p/receive.c \
    opal/mca/common/gpucoll/p2p/receive.h \
    opal/mca/common/gpucoll/p2p/remote.c \
    opal/mca/common/gpucoll/p2p/remote.h \
    opal/mca/common/gpucoll/p2p/send.c \
    opal/mca/common/gpucoll/p2p/send.h \
    opal/mca/common/gpucoll/p2p/watch.c \
    opal/mca/common/gpucoll/p2p/watch.h

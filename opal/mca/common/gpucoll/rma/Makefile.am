opal_libgpucoll_la_SOURCES += \
    opal/mca/common/gpucoll/rma/access.c \
    opal/mca/common/gpucoll/rma/action.c \
    opal/mca/common/gpucoll/rma/action.h \
    opal/mca/common/gpucoll/rma/attachments.c \
    opal/mca/common/gpucoll/rma/buffer.c \
    opal/mca/common/gpucoll/rma/counters.h \
    opal/mca/common/gpucoll/rma/depot.c \
    opal/mca/common/gpucoll/rma/inbox.c \
    opal/mca/common/gpucoll/rma/links.c \
    opal/mca/common/gpucoll/rma/locks.c \
    opal/mca/common/gpucoll/rma/mirror.c \
    opal/mca/common/gpucoll/rma/mover.c \
    opal/mca/common/gpucoll/rma/mover.h \
    opal/mca/common/gpucoll/rma/outbox.c \
    opal/mca/common/gpucoll/rma/own_memory.c \
    opal/mca/common/gpucoll/rma/packing.c \
    opal/mca/common/gpucoll/rma/pages.c \
    opal/mca/common/gpucoll/rma/parcel.h \
    opal/mca/common/gpucoll/rma/patch.c \
    opal/mca/common/gpucoll/rma/patch.h \
    opal/mca/common/gpucoll/rma/progress.c \
    opal/mca/common/gpucoll/rma/repack.c \
    opal/mca/common/gpucoll/rma/rma.h \
    opal/mca/common/gpucoll/rma/routes.c \
    opal/mca/common/gpucoll/rma/signals.c \
    opal/mca/common/gpucoll/rma/window.c \
    opal/mca/common/gpucoll/rma/window.h

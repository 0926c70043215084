opal_libgpucoll_la_SOURCES += \
    opal/mca/common/gpucoll/pack/pack.c \
    opal/mca/common/gpucoll/pack/pack.h

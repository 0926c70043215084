# They are part of the coll component.
pml_sources = \
    ompi/mca/pml/gpucoll/pml_gpucoll.h \
    ompi/mca/pml/gpucoll/pml_gpucoll_bounce.c \
    ompi/mca/pml/gpucoll/pml_gpucoll_bounce.h \
    ompi/mca/pml/gpucoll/pml_gpucoll_component.c \
    ompi/mca/pml/gpucoll/pml_gpucoll_component.h \
    ompi/mca/pml/gpucoll/pml_gpucoll_head.c \
    ompi/mca/pml/gpucoll/pml_gpucoll_op.c \
    ompi/mca/pml/gpucoll/pml_gpucoll_op.h \
    ompi/mca/pml/gpucoll/pml_gpucoll_peers.c \
    ompi/mca/pml/gpucoll/pml_gpucoll_probe.c \
    ompi/mca/pml/gpucoll/pml_gpucoll_probe.h \
    ompi/mca/pml/gpucoll/pml_gpucoll_receive.c \
    ompi/mca/pml/gpucoll/pml_gpucoll_request.c \
    ompi/mca/pml/gpucoll/pml_gpucoll_request.h \
    ompi/mca/pml/gpucoll/pml_gpucoll_send.c

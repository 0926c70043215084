coll_sources = \
    ompi/mca/coll/gpucoll/coll_gpucoll.h \
    ompi/mca/coll/gpucoll/coll_gpucoll_blocking.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_caller.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_collectives.h \
    ompi/mca/coll/gpucoll/coll_gpucoll_component.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_describe.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_enqueue.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_entry.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_host.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_kept.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_module.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_neighbors.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_nodes.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_nonblocking.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_observe.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_parameters.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_persistent.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_request.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_request.h \
    ompi/mca/coll/gpucoll/coll_gpucoll_serial.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_sides.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_staged.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_stock.c \
    ompi/mca/coll/gpucoll/coll_gpucoll_trace.c

component_LTLIBRARIES += components/mca_coll_gpucoll.la
components_mca_coll_gpucoll_la_SOURCES = $(coll_sources) $(pml_sources) $(common_sources)
components_mca_coll_gpucoll_la_LDFLAGS = $(COMPONENT_LDFLAGS)
components_mca_coll_gpucoll_la_LIBADD = opal/libgpucoll.la ompi/libmpi_ext_gpucoll.la $(OMPI_LIBS) -ldl

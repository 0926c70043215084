lib_LTLIBRARIES += opal/libgpucoll.la
opal_libgpucoll_la_SOURCES = opal/mca/gpuproxy/gpuproxy.h
opal_libgpucoll_la_CPPFLAGS = $(AM_CPPFLAGS) -DGPUCOLL_CUDA_ARCHS='"$(CUDA_ARCHS)"'
opal_libgpucoll_la_LDFLAGS = -release $(VERSION) $(PLUGIN_LDFLAGS)
opal_libgpucoll_la_LIBADD = opal/libplan.la $(OMPI_LIBS) -lhwloc -ldl

# Named through a variable, so that Automake still writes the rule itself.
fatbin_object = opal/mca/common/gpucoll/cuda/libgpucoll_la-fatbin.lo
$(fatbin_object): kernels/empty.fatbin kernels/kernels.fatbin

component_LTLIBRARIES += components/mca_gpuproxy_ipc.la
components_mca_gpuproxy_ipc_la_SOURCES = opal/mca/gpuproxy/ipc/gpuproxy_ipc.c
components_mca_gpuproxy_ipc_la_LDFLAGS = $(COMPONENT_LDFLAGS)
components_mca_gpuproxy_ipc_la_LIBADD = opal/libgpucoll.la

include opal/mca/common/gpucoll/base/Makefile.am
include opal/mca/common/gpucoll/coll/Makefile.am
include opal/mca/common/gpucoll/cuda/Makefile.am
include opal/mca/common/gpucoll/memory/Makefile.am
include opal/mca/common/gpucoll/observe/Makefile.am
include opal/mca/common/gpucoll/p2p/Makefile.am
include opal/mca/common/gpucoll/pack/Makefile.am
include opal/mca/common/gpucoll/plan/Makefile.am
include opal/mca/common/gpucoll/rma/Makefile.am
include opal/mca/common/gpucoll/team/Makefile.am
include opal/mca/common/gpucoll/transfer/Makefile.am
include opal/mca/gpuproxy/base/Makefile.am
include opal/mca/gpuproxy/ucx/Makefile.am
include opal/mca/gpuproxy/verbs/Makefile.am

# Installing a component links it again, against the installed library.
install_components = install-componentLTLIBRARIES
$(install_components): install-libLTLIBRARIES

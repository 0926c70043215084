m4_define([gpucoll_major], [0])
m4_define([gpucoll_minor], [1])
m4_define([gpucoll_patch], [0])

AC_PREREQ([2.69])
AC_INIT([gpucoll], [gpucoll_major.gpucoll_minor.gpucoll_patch])
AC_CONFIG_SRCDIR([kernels/kernels.cu])
AC_CONFIG_AUX_DIR([config/aux])
AC_CONFIG_MACRO_DIRS([config])
AM_INIT_AUTOMAKE([foreign subdir-objects no-define nostdinc tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])

dnl Open MPI's headers define PACKAGE_* too, so ours go by other names and there is no config.h.
AC_SUBST([VERSION_CPPFLAGS], ["-DGPUCOLL_VERSION_MAJOR=gpucoll_major \
-DGPUCOLL_VERSION_MINOR=gpucoll_minor -DGPUCOLL_VERSION_PATCH=gpucoll_patch"])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AM_CONDITIONAL([WERROR], [test "$enable_werror" = yes])

GPUCOLL_CHECK_SANITIZERS
GPUCOLL_CHECK_OPEN_MPI
GPUCOLL_CHECK_CUDA
GPUCOLL_CHECK_TRANSPORT([ucx], [UCX], [ucp/api/ucp.h], [-lucp -lucs], [ucp_am_recv_data_nbx])
GPUCOLL_CHECK_TRANSPORT([verbs], [VERBS], [infiniband/verbs.h], [-libverbs], [ibv_reg_dmabuf_mr])

AC_CONFIG_FILES([Makefile gpucoll.pc:config/gpucoll.pc.in
                 gpucoll-uninstalled.pc:config/gpucoll-uninstalled.pc.in
                 gpucoll-aware.pc:config/gpucoll-aware.pc.in
                 gpucoll-aware-uninstalled.pc:config/gpucoll-aware-uninstalled.pc.in])
AC_OUTPUT

AS_IF([test $has_f08 = yes], [fortran_summary=on],
      [fortran_summary="off: $MPIFORT cannot compile with mpi_f08; Fortran programs still run"])
dnl Folders are defined by each other, up to three deep.
gpucoll_expand() { eval eval eval echo "$[]1"; }
cat <<EOF

gpucoll $VERSION
  Open MPI         $ompi_version, $MPICC
  CUDA             $cuda_release, kernels for $CUDA_ARCHS
  NVLS             $nvls_summary
  ucx              $ucx_summary
  verbs            $verbs_summary
  Fortran example  $fortran_summary
  Components       `gpucoll_expand "$componentdir"`

Next: make -j && make install && . `gpucoll_expand "$datadir"`/gpucoll/env.sh
EOF

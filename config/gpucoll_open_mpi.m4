dnl Finds Open MPI and its internal headers. Sets MPI_LIBS for MPI programs,
dnl OMPI_CPPFLAGS and OMPI_LIBS for components, MPI_BINDIR, and componentdir.
AC_DEFUN([GPUCOLL_CHECK_OPEN_MPI], [
    AC_ARG_WITH([ompi], [AS_HELP_STRING([--with-ompi=DIR],
        [the Open MPI to build for @<:@default: the one whose mpicc is on PATH@:>@])])
    AC_ARG_WITH([ompi-src], [AS_HELP_STRING([--with-ompi-src=DIR],
        [that release's source, configured in place, if it was installed without internal headers])])
    AC_ARG_WITH([component-dir], [AS_HELP_STRING([--with-component-dir=DIR],
        [where components go @<:@default: LIBDIR/openmpi with --prefix, else Open MPI's own@:>@])])

    AS_IF([test -n "$with_ompi"], [ompi_path=$with_ompi/bin], [ompi_path=$PATH])
    AC_PATH_PROG([MPICC], [mpicc], [], [$ompi_path])
    AS_IF([test -z "$MPICC" || ! "$MPICC" --showme:version >/dev/null 2>&1],
        [AC_MSG_ERROR([found no mpicc of Open MPI; put it on PATH or pass --with-ompi=DIR])])
    ompi_bin=`AS_DIRNAME(["$MPICC"])`
    AC_SUBST([MPI_BINDIR], [$ompi_bin])
    ompi_version=`"$MPICC" --showme:version 2>&1 | sed -n 's/.*Open MPI \([[0-9.]]*\).*/\1/p'`
    AS_CASE([$ompi_version], [4.1.*|5.0.*], [],
        [AC_MSG_ERROR([gpucoll builds for Open MPI 4.1 and 5.0, and $MPICC is $ompi_version])])

    MPI_LIBS=
    OMPI_CPPFLAGS=
    for dir in `"$MPICC" --showme:libdirs`; do
        MPI_LIBS="$MPI_LIBS -L$dir -Wl,-rpath,$dir"
    done
    AC_SUBST([OMPI_LIBS], ["`echo $MPI_LIBS | sed 's/-Wl,-rpath,[[^ ]]*//g'` -lmpi"])
    AC_SUBST([MPI_LIBS], ["$MPI_LIBS -lmpi"])
    dnl The installed mpi.h comes first: a source tree's knows nothing of this build's Fortran.
    for dir in `"$MPICC" --showme:incdirs`; do
        OMPI_CPPFLAGS="$OMPI_CPPFLAGS -isystem $dir"
        AS_IF([test -d "$dir/openmpi"], [OMPI_CPPFLAGS="$OMPI_CPPFLAGS -isystem $dir/openmpi"])
    done
    AS_IF([test -n "$with_ompi_src"], [
        with_ompi_src=`cd "$with_ompi_src" && pwd`
        AS_IF([test ! -f "$with_ompi_src/opal/include/opal_config.h"],
            [AC_MSG_ERROR([--with-ompi-src must name an Open MPI source tree, configured in place])])
        for dir in . opal/include ompi/include; do
            OMPI_CPPFLAGS="$OMPI_CPPFLAGS -isystem $with_ompi_src/$dir"
        done
        dnl Its headers include those of hwloc, libevent and PMIx, wherever it found them.
        for dir in `sed -n 's/^CPPFLAGS = //p' "$with_ompi_src/Makefile" | tr ' ' '\n' |
                    sed -n 's|^-I/|/|p'`; do
            OMPI_CPPFLAGS="$OMPI_CPPFLAGS -idirafter $dir"
        done
    ])
    AC_SUBST([OMPI_CPPFLAGS])

    AC_MSG_CHECKING([for the internal headers of Open MPI $ompi_version])
    gpucoll_saved_cppflags=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $OMPI_CPPFLAGS"
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[
        #include "ompi_config.h"
        #include "ompi/communicator/communicator.h"
        #if OMPI_MAJOR_VERSION * 10000 + OMPI_MINOR_VERSION * 100 + OMPI_RELEASE_VERSION != \
            `echo $ompi_version | awk -F. '{ print $][1 * 10000 + $][2 * 100 + $][3 }'`
        #error another release
        #endif]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         AC_MSG_ERROR([pass --with-ompi-src with the configured source of Open MPI $ompi_version;
docs/install.md says how])])
    CPPFLAGS=$gpucoll_saved_cppflags

    gpucoll_saved_libs=$LIBS
    CPPFLAGS="$CPPFLAGS $OMPI_CPPFLAGS"
    LIBS="$MPI_LIBS -lhwloc $LIBS"
    AC_MSG_CHECKING([for hwloc 2.1 or later])
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <hwloc.h>]],
        [[hwloc_topology_set_components(0, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "");]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_ERROR([found none; install libhwloc-dev, or name it in CPPFLAGS and LDFLAGS])])
    CPPFLAGS=$gpucoll_saved_cppflags
    LIBS=$gpucoll_saved_libs

    AC_MSG_CHECKING([for mpi_f08, which an example and a test use])
    AC_SUBST([MPIFORT], [$ompi_bin/mpifort])
    printf 'use mpi_f08\nend\n' >conftest.f90
    AS_IF(["$MPIFORT" -c conftest.f90 >&AS_MESSAGE_LOG_FD 2>&1], [has_f08=yes], [has_f08=no])
    AC_MSG_RESULT([$has_f08])
    dnl gfortran cannot link the runtime of clang's AddressSanitizer.
    AM_CONDITIONAL([FORTRAN], [test $has_f08 = yes && test "$enable_asan" != yes])

    AS_IF([test -n "$with_component_dir"], [componentdir=$with_component_dir],
          [test "$prefix" != NONE], [componentdir='${libdir}/openmpi'],
          [componentdir=`"$ompi_bin/ompi_info" --parsable --path pkglibdir | sed 's/^path:pkglibdir://'`])
    AC_SUBST([componentdir])
])

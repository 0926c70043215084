dnl GPUCOLL_CHECK_TRANSPORT(name, PREFIX, header, libraries, function)
dnl Sets PREFIX_CPPFLAGS, PREFIX_LIBS, the conditional PREFIX, and name_summary.
AC_DEFUN([GPUCOLL_CHECK_TRANSPORT], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1@<:@=DIR@:>@],
    [build the $1 transport (default: if it is found)])])
$1_summary="off: --without-$1"
AS_CASE([$with_$1], [yes|no|""], [$2_LIBS="$4"],
    [$2_CPPFLAGS="-isystem $with_$1/include"
     $2_LIBS="-L$with_$1/lib -Wl,-rpath,$with_$1/lib $4"])
AS_IF([test "$with_$1" != no], [
    gpucoll_cppflags=$CPPFLAGS gpucoll_libs=$LIBS
    CPPFLAGS="$CPPFLAGS $$2_CPPFLAGS" LIBS="$LIBS $$2_LIBS"
    AC_MSG_CHECKING([for $1])
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <$3>]], [[void *volatile found = $5; return !found;]])],
        [$1_summary=on], [$1_summary="off: found no <$3> and library with $5"])
    AC_MSG_RESULT([$$1_summary])
    CPPFLAGS=$gpucoll_cppflags LIBS=$gpucoll_libs
    AS_IF([test -n "$with_$1" && test "$$1_summary" != on],
        [AC_MSG_ERROR([--with-$1 was given, but it is $$1_summary])])])
AC_SUBST([$2_CPPFLAGS])
AC_SUBST([$2_LIBS])
AM_CONDITIONAL([$2], [test "$$1_summary" = on])
])

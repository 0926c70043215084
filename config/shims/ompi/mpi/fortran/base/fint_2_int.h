/*
 * Open MPI's op.h includes this header, which Debian's packages leave out. It needs one macro of
 * it, in an inline function that gpucoll never calls. The real header is found first where it
 * exists.
 */
#define OMPI_INT_2_FINT(value) ((MPI_Fint)(value))

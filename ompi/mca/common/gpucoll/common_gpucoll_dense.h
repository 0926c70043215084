/* Datatypes and ops for Open MPI's own calls on data whose gaps have been taken out. */
#ifndef MCA_COMMON_GPUCOLL_DENSE_H
#define MCA_COMMON_GPUCOLL_DENSE_H

#include "ompi/mca/common/gpucoll/common_gpucoll.h"

/*
 * A committed type with the signature of `type` and no gaps, whose data starts at `offset`. Peers
 * may use `type` itself in the same call. The caller releases it, with OBJ_RELEASE.
 */
ompi_datatype_t *mca_common_gpucoll_dense_type(ompi_datatype_t *type, ptrdiff_t offset);

/* `op` on `type` does what the program's op does on the program's type, and takes no other type. */
typedef struct mca_common_gpucoll_dense_reduction {
    ompi_datatype_t type;
    ompi_op_t *op;
    ompi_op_t *program_op;
    ompi_datatype_t *program_type;
    const gpucoll_layout_t *layout;
} mca_common_gpucoll_dense_reduction_t;

/* For a type with gaps. Both must outlive the result, whose type the caller releases. */
mca_common_gpucoll_dense_reduction_t *mca_common_gpucoll_dense_reduction(ompi_op_t *op,
                                                                         ompi_datatype_t *type);

#endif

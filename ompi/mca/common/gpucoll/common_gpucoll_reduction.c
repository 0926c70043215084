/* Names a predefined op on a predefined type as kernels know it. Fortran's sizes vary by build. */
#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include "opal/datatype/opal_datatype_internal.h"

#include "ompi/mpiext/gpucoll/half_ops.h"

/* The bytes between or after a pair's fields, in a vector of such pairs. */
enum { SHORT_INT_PADDING = 0x0c0c, WIDE_INT_PADDING = 0xf000 };

static gpucoll_operator_t operator_of(ompi_op_t *op)
{
    static const uint8_t operators[OMPI_OP_NUM_OF_TYPES] = {
        [OMPI_OP_SUM] = GPUCOLL_OPERATOR_SUM,
        [OMPI_OP_PROD] = GPUCOLL_OPERATOR_PRODUCT,
        [OMPI_OP_MIN] = GPUCOLL_OPERATOR_MIN,
        [OMPI_OP_MAX] = GPUCOLL_OPERATOR_MAX,
        [OMPI_OP_MINLOC] = GPUCOLL_OPERATOR_MIN,
        [OMPI_OP_MAXLOC] = GPUCOLL_OPERATOR_MAX,
        [OMPI_OP_LAND] = GPUCOLL_OPERATOR_LOGICAL_AND,
        [OMPI_OP_BAND] = GPUCOLL_OPERATOR_BITWISE_AND,
        [OMPI_OP_LOR] = GPUCOLL_OPERATOR_LOGICAL_OR,
        [OMPI_OP_BOR] = GPUCOLL_OPERATOR_BITWISE_OR,
        [OMPI_OP_LXOR] = GPUCOLL_OPERATOR_LOGICAL_XOR,
        [OMPI_OP_BXOR] = GPUCOLL_OPERATOR_BITWISE_XOR,
    };

    return operators[op->op_type];
}

static gpucoll_type_t integer_of(size_t bytes, bool is_signed)
{
    switch (bytes) {
    case 1:
        return is_signed ? GPUCOLL_TYPE_INT8 : GPUCOLL_TYPE_UINT8;
    case 2:
        return is_signed ? GPUCOLL_TYPE_INT16 : GPUCOLL_TYPE_UINT16;
    case 4:
        return is_signed ? GPUCOLL_TYPE_INT32 : GPUCOLL_TYPE_UINT32;
    case 8:
        return is_signed ? GPUCOLL_TYPE_INT64 : GPUCOLL_TYPE_UINT64;
    default:
        return GPUCOLL_TYPE_NONE;
    }
}

static gpucoll_type_t by_precision(size_t bytes, gpucoll_type_t single, gpucoll_type_t twice)
{
    if (bytes == sizeof(float)) {
        return single;
    }
    return bytes == sizeof(double) ? twice : GPUCOLL_TYPE_NONE;
}

static gpucoll_reduction_t pair_of(ompi_datatype_t *datatype)
{
    const size_t bytes = datatype->super.size;

    switch (ompi_op_ddt_map[datatype->id]) {
    case OMPI_OP_BASE_TYPE_SHORT_INT:
        return (gpucoll_reduction_t){.type = GPUCOLL_TYPE_INT16_INT32,
                                     .padding = SHORT_INT_PADDING};
    case OMPI_OP_BASE_TYPE_LONG_INT:
        return (gpucoll_reduction_t){.type = GPUCOLL_TYPE_INT64_INT32, .padding = WIDE_INT_PADDING};
    case OMPI_OP_BASE_TYPE_DOUBLE_INT:
        return (gpucoll_reduction_t){.type = GPUCOLL_TYPE_DOUBLE_INT32,
                                     .padding = WIDE_INT_PADDING};
    case OMPI_OP_BASE_TYPE_FLOAT_INT:
        return (gpucoll_reduction_t){.type = GPUCOLL_TYPE_FLOAT_INT32};
    case OMPI_OP_BASE_TYPE_2INT:
    case OMPI_OP_BASE_TYPE_2INTEGER:
        return (gpucoll_reduction_t){.type =
                                         bytes == 8 ? GPUCOLL_TYPE_INT32_INT32 : GPUCOLL_TYPE_NONE};
    case OMPI_OP_BASE_TYPE_2REAL:
    case OMPI_OP_BASE_TYPE_2DOUBLE_PRECISION:
        return (gpucoll_reduction_t){
            .type = by_precision(bytes / 2, GPUCOLL_TYPE_FLOAT_FLOAT, GPUCOLL_TYPE_DOUBLE_DOUBLE)};
    default:
        return (gpucoll_reduction_t){.type = GPUCOLL_TYPE_NONE};
    }
}

/* Open MPI describes MPI_OFFSET as unsigned, but MPI_Offset is signed. Its ops take MPI_CHARACTER
 * as unsigned. */
static bool is_signed(ompi_datatype_t *datatype)
{
    const unsigned element = datatype->super.desc.desc[0].elem.common.type;

    return datatype == MPI_OFFSET || datatype == MPI_LONG || datatype == MPI_INTEGER ||
           (datatype != MPI_CHARACTER && element >= OPAL_DATATYPE_INT1 &&
            element <= OPAL_DATATYPE_INT16);
}

static gpucoll_type_t scalar_of(ompi_datatype_t *datatype)
{
    const size_t bytes = datatype->super.size;

    switch (datatype->super.flags & OMPI_DATATYPE_FLAG_DATA_TYPE) {
    case OMPI_DATATYPE_FLAG_DATA_FLOAT:
        return bytes == 2 ? GPUCOLL_TYPE_FLOAT16
                          : by_precision(bytes, GPUCOLL_TYPE_FLOAT, GPUCOLL_TYPE_DOUBLE);
    case OMPI_DATATYPE_FLAG_DATA_COMPLEX:
        return by_precision(bytes / 2, GPUCOLL_TYPE_COMPLEX_FLOAT, GPUCOLL_TYPE_COMPLEX_DOUBLE);
    default: /* integers, bytes and logicals */
        return integer_of(bytes, is_signed(datatype));
    }
}

gpucoll_reduction_t mca_common_gpucoll_reduction(ompi_op_t *op, ompi_datatype_t *datatype)
{
    gpucoll_reduction_t reduction = {.type = GPUCOLL_TYPE_NONE};

    if (!ompi_op_is_intrinsic(op)) {
        /* Our ops take any type that is a dense row of halves. */
        const opal_datatype_t *type = &datatype->super;
        const bool halves = type->size % 2 == 0 && type->true_lb == 0 &&
                            type->true_ub == (ptrdiff_t)type->size &&
                            type->ub - type->lb == (ptrdiff_t)type->size &&
                            (type->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) != 0;
        return halves ? gpucoll_half_reduction_of(op->o_func.c_fn) : reduction;
    }
    if (ompi_datatype_is_predefined(datatype)) {
        if (op->op_type == OMPI_OP_MINLOC || op->op_type == OMPI_OP_MAXLOC) {
            reduction = pair_of(datatype);
        } else {
            reduction.type = scalar_of(datatype);
        }
    }
    reduction.op = operator_of(op);
    return reduction;
}

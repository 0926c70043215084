/*
 * MPI_Pack, MPI_Unpack and their external forms. Open MPI's packed format is the data without its
 * gaps, so the GPU packs its own buffers. All else is staged.
 */
#include "ompi/aware/aware.h"

/* Any of the four calls. */
typedef struct packing {
    gpucoll_aware_call_t call;
    bool packs;
    const char *representation; /* of an external one */
    gpucoll_aware_data_t data;
    char *packed;
    MPI_Aint size;
    MPI_Aint position;
} packing_t;

static int call_stock(packing_t *packing);

static bool is_external(const packing_t *packing)
{
    return packing->call.comm == NULL;
}

/* The bytes that the call writes or reads, from the position on. */
static gpucoll_aware_data_t packed_part(const packing_t *packing)
{
    const gpucoll_aware_data_t *data = &packing->data;
    MPI_Aint bytes = data->count * (MPI_Aint)data->type->super.size;

    if (is_external(packing)) {
        PMPI_Pack_external_size(packing->representation, (int)data->count, data->type, &bytes);
    }
    return (gpucoll_aware_data_t){packing->packed + packing->position, bytes, MPI_BYTE};
}

static int stage(packing_t *packing, gpucoll_aware_data_t part)
{
    const gpucoll_aware_call_t *call = &packing->call;
    packing_t staged = *packing;
    gpucoll_aware_staging_t *first = gpucoll_aware_stage(call, &staged.data, !packing->packs);

    if (first != NULL && first->error != MPI_SUCCESS) {
        return gpucoll_aware_finish(first, MPI_SUCCESS);
    }
    gpucoll_aware_staging_t *second = gpucoll_aware_stage(call, &part, packing->packs);
    int error = MPI_SUCCESS;

    staged.packed = part.address;
    staged.size = part.count;
    staged.position = 0;
    if (second == NULL || second->error == MPI_SUCCESS) {
        error = call_stock(&staged);
    }
    packing->position += staged.position;
    return gpucoll_aware_finish(first, gpucoll_aware_finish(second, error));
}

static gpucoll_status_t copy(packing_t *packing, const gpucoll_pack_buffer_t *buffer,
                             const gpucoll_aware_data_t *part)
{
    gpucoll_pack_buffer_t packed;

    GPUCOLL_TRY(gpucoll_aware_prepare(part, &packed));
    GPUCOLL_TRY(gpucoll_pack_copy(buffer, &packed, packing->packs));
    gpucoll_aware_report(&packing->call, "direct", packed.block.bytes);
    packing->position += part->count;
    return GPUCOLL_OK;
}

static int run_on_gpu(packing_t *packing)
{
    gpucoll_pack_buffer_t buffer = {0};
    gpucoll_status_t status = GPUCOLL_OK;
    const gpucoll_aware_data_t part = packed_part(packing);

    if (packing->position < 0 || packing->size < 0) {
        status = gpucoll_fail(GPUCOLL_ERR_ARGUMENT,
                              "the position is %td and the size %td, but neither may be negative",
                              packing->position, packing->size);
    } else if (part.count > packing->size - packing->position) {
        /* Open MPI reports the truncation before it touches a buffer. */
        return call_stock(packing);
    } else if (!is_external(packing) && gpucoll_aware_may_be_on_gpu(&packing->data)) {
        status = gpucoll_aware_prepare(&packing->data, &buffer);
    }
    if (status == GPUCOLL_OK && buffer.attributes.context == NULL) {
        return stage(packing, part);
    }
    status = status == GPUCOLL_OK ? copy(packing, &buffer, &part) : status;
    return gpucoll_aware_raise(&packing->call, gpucoll_aware_show(&packing->call, status));
}

static int run(packing_t *packing)
{
    const gpucoll_aware_data_t first = {packing->packed + packing->position, 1, MPI_BYTE};
    const bool is_ours =
        packing->packed != NULL && gpucoll_aware_has_bytes(&packing->data) &&
        (gpucoll_aware_may_be_on_gpu(&packing->data) || gpucoll_aware_may_be_on_gpu(&first));

    return is_ours ? run_on_gpu(packing) : call_stock(packing);
}

/* Open MPI refuses what is not `valid`. `...` are the fields that differ between the calls. */
#define WRAP(name, operation, parameters, arguments, valid, handle, ...)                           \
    GPUCOLL_AWARE_WRAP(name, parameters, arguments)                                                \
    {                                                                                              \
        if (position == NULL || !(valid)) {                                                        \
            return GPUCOLL_AWARE_NEXT(name) arguments;                                             \
        }                                                                                          \
        packing_t packing = {.call = {"MPI_" #name, operation, .comm = (handle)},                  \
                             .data = {(void *)buffer, count, type},                                \
                             .packed = (char *)packed,                                             \
                             .size = size,                                                         \
                             .position = *position,                                                \
                             __VA_ARGS__};                                                         \
        const int error = run(&packing);                                                           \
                                                                                                   \
        *position = (__typeof__(*position))packing.position;                                       \
        return error;                                                                              \
    }

WRAP(Pack, "pack",
     (const void *buffer, int count, MPI_Datatype type, void *packed, int size, int *position,
      MPI_Comm comm),
     (buffer, count, type, packed, size, position, comm), !ompi_comm_invalid(comm), comm,
     .packs = true)

WRAP(Unpack, "unpack",
     (const void *packed, int size, int *position, void *buffer, int count, MPI_Datatype type,
      MPI_Comm comm),
     (packed, size, position, buffer, count, type, comm), !ompi_comm_invalid(comm), comm,
     .packs = false)

WRAP(Pack_external, "pack_external",
     (const char *representation, const void *buffer, int count, MPI_Datatype type, void *packed,
      MPI_Aint size, MPI_Aint *position),
     (representation, buffer, count, type, packed, size, position), true, NULL, .packs = true,
     .representation = representation)

WRAP(Unpack_external, "unpack_external",
     (const char *representation, const void *packed, MPI_Aint size, MPI_Aint *position,
      void *buffer, int count, MPI_Datatype type),
     (representation, packed, size, position, buffer, count, type), true, NULL, .packs = false,
     .representation = representation)

static int call_stock(packing_t *packing)
{
    void *buffer = packing->data.address;
    const int count = (int)packing->data.count;
    MPI_Datatype type = packing->data.type;

    if (is_external(packing)) {
        return packing->packs
                   ? GPUCOLL_AWARE_NEXT(Pack_external)(packing->representation, buffer, count, type,
                                                       packing->packed, packing->size,
                                                       &packing->position)
                   : GPUCOLL_AWARE_NEXT(Unpack_external)(packing->representation, packing->packed,
                                                         packing->size, &packing->position, buffer,
                                                         count, type);
    }
    const int size = (int)packing->size;
    int position = (int)packing->position;
    const int error = packing->packs
                          ? GPUCOLL_AWARE_NEXT(Pack)(buffer, count, type, packing->packed, size,
                                                     &position, packing->call.comm)
                          : GPUCOLL_AWARE_NEXT(Unpack)(packing->packed, size, &position, buffer,
                                                       count, type, packing->call.comm);

    packing->position = position;
    return error;
}

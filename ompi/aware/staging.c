/*
 * Host copies without gaps, for Open MPI's own functions. An output is copied both ways, so what a
 * call leaves unwritten keeps its value. The status cannot tell how much that is: some reads
 * count the bytes that were asked for, even past the file's end.
 */
#include "ompi/aware/aware.h"

#include <inttypes.h>

#include "ompi/mca/common/gpucoll/common_gpucoll_dense.h"

static gpucoll_status_t transfer(const gpucoll_aware_staging_t *staging, bool to_host)
{
    const gpucoll_pack_buffer_t copy = {
        .block = {(uint64_t)staging->copy, staging->buffer.block.bytes, NULL}};

    return gpucoll_pack_copy(&staging->buffer, &copy, to_host);
}

static gpucoll_status_t make_copy(gpucoll_aware_staging_t *staging)
{
    const gpucoll_block_t *block = &staging->buffer.block;

    if ((staging->copy = malloc(block->bytes)) == NULL) {
        return gpucoll_fail(GPUCOLL_ERR_SYSTEM,
                            "there is no host memory for a copy of its %" PRIu64
                            " bytes; several shorter calls need less",
                            block->bytes);
    }
    if (block->layout != NULL) {
        staging->dense = mca_common_gpucoll_dense_type(staging->type, 0);
    }
    gpucoll_aware_report(&staging->call, "host", block->bytes);
    return transfer(staging, true);
}

gpucoll_aware_staging_t *gpucoll_aware_stage(const gpucoll_aware_call_t *call,
                                             gpucoll_aware_data_t *data, bool is_output)
{
    gpucoll_pack_buffer_t buffer = {0};

    if (!gpucoll_aware_may_be_on_gpu(data)) {
        return NULL;
    }
    const gpucoll_status_t status = gpucoll_aware_prepare(data, &buffer);

    if (status == GPUCOLL_OK && buffer.attributes.context == NULL) {
        return NULL;
    }
    gpucoll_aware_staging_t *staging = gpucoll_vital_malloc(sizeof *staging);

    *staging = (gpucoll_aware_staging_t){
        .call = *call, .is_output = is_output, .buffer = buffer, .type = data->type};
    OBJ_RETAIN(staging->type);
    staging->error = gpucoll_aware_show(call, status == GPUCOLL_OK ? make_copy(staging) : status);
    *data = staging->error != MPI_SUCCESS
                ? (gpucoll_aware_data_t){staging, 0, MPI_BYTE}
                : (gpucoll_aware_data_t){staging->copy, data->count,
                                         staging->dense != NULL ? staging->dense : data->type};
    return staging;
}

int gpucoll_aware_unstage(gpucoll_aware_staging_t *staging)
{
    const int error = staging->error == MPI_SUCCESS && staging->is_output
                          ? gpucoll_aware_show(&staging->call, transfer(staging, false))
                          : staging->error;

    if (staging->dense != NULL) {
        OBJ_RELEASE(staging->dense);
    }
    OBJ_RELEASE(staging->type);
    free(staging->copy);
    free(staging);
    return error;
}

int gpucoll_aware_finish(gpucoll_aware_staging_t *staging, int error)
{
    if (staging == NULL) {
        return error;
    }
    const gpucoll_aware_call_t call = staging->call;
    const int own = gpucoll_aware_unstage(staging);

    return error != MPI_SUCCESS ? error : gpucoll_aware_raise(&call, own);
}

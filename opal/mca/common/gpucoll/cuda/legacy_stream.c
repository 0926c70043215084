#include "opal/mca/common/gpucoll/cuda/legacy_stream.h"

bool gpucoll_legacy_is_usable(void)
{
    CUstreamCaptureStatus capture;

    return gpucoll_driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) !=
           CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

/* A blocking stream comes after the legacy one, and has nothing to do with other blocking ones. */
static CUresult record_in_blocking_stream(CUevent event, bool waits)
{
    CUstream stream;
    CUresult result = gpucoll_driver.cuStreamCreateWithPriority(&stream, CU_STREAM_DEFAULT, 0);

    if (result != CUDA_SUCCESS) {
        return result;
    }
    result = gpucoll_driver.cuEventRecord(event, stream);
    if (result == CUDA_SUCCESS && waits) {
        result = gpucoll_driver.cuStreamSynchronize(stream);
    }
    gpucoll_driver.cuStreamDestroy(stream);
    return result;
}

CUresult gpucoll_legacy_record(CUevent event)
{
    return gpucoll_legacy_is_usable() ? gpucoll_driver.cuEventRecord(event, CU_STREAM_LEGACY)
                                      : record_in_blocking_stream(event, false);
}

CUresult gpucoll_legacy_synchronize(void)
{
    CUevent event;

    if (gpucoll_legacy_is_usable()) {
        return gpucoll_driver.cuStreamSynchronize(CU_STREAM_LEGACY);
    }
    CUresult result = gpucoll_driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);

    if (result == CUDA_SUCCESS) {
        result = record_in_blocking_stream(event, true);
        gpucoll_driver.cuEventDestroy(event);
    }
    return result;
}

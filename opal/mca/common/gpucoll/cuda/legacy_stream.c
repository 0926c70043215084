#include "opal/mca/common/gpucoll/cuda/legacy_stream.h"

bool gpucoll_legacy_is_usable(void)
{
    CUstreamCaptureStatus capture;

    return gpucoll_driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) !=
           CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

/* A blocking stream comes after the legacy one, and has nothing to do with other blocking ones. */
CUresult gpucoll_legacy_record(CUevent event)
{
    CUstream stream;

    if (gpucoll_legacy_is_usable()) {
        return gpucoll_driver.cuEventRecord(event, CU_STREAM_LEGACY);
    }
    CUresult result = gpucoll_driver.cuStreamCreateWithPriority(&stream, CU_STREAM_DEFAULT, 0);

    if (result == CUDA_SUCCESS) {
        result = gpucoll_driver.cuEventRecord(event, stream);
        gpucoll_driver.cuStreamDestroy(stream);
    }
    return result;
}

CUresult gpucoll_legacy_synchronize(void)
{
    CUevent event;

    if (gpucoll_legacy_is_usable()) {
        return gpucoll_driver.cuStreamSynchronize(CU_STREAM_LEGACY);
    }
    CUresult result = gpucoll_driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);

    if (result == CUDA_SUCCESS) {
        result = gpucoll_legacy_record(event);
        result = result == CUDA_SUCCESS ? gpucoll_driver.cuEventSynchronize(event) : result;
        gpucoll_driver.cuEventDestroy(event);
    }
    return result;
}

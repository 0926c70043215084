/* Ways to come after the work in the current context's legacy default stream. */
#ifndef GPUCOLL_CUDA_LEGACY_STREAM_H
#define GPUCOLL_CUDA_LEGACY_STREAM_H

#include "opal/mca/common/gpucoll/cuda/driver.h"

/* While a blocking stream is being captured, any use of the legacy one would ruin the capture. */
bool gpucoll_legacy_is_usable(void);

/* As cuEventRecord and cuStreamSynchronize on it, but these work during such a capture too. */
CUresult gpucoll_legacy_record(CUevent event);
CUresult gpucoll_legacy_synchronize(void);

#endif

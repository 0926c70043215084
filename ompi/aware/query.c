/* MPIX_Query_cuda_support. */
#include "ompi/aware/aware.h"

#include <dlfcn.h>
#include <pthread.h>

#include "ompi/mca/coll/base/base.h"

#include "ompi/mca/common/gpucoll/common_gpucoll_forecast.h"
#include "opal/mca/common/gpucoll/p2p/p2p.h"

static bool will_work;

static void look_ahead(void)
{
    will_work = mca_common_gpucoll_forecast_in_child();
}

static bool gpucoll_takes_gpu_memory(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int has_started;

    PMPI_Initialized(&has_started);
    /* A session opens the framework without initializing. */
    if (has_started != 0 || mca_base_framework_is_open(&ompi_coll_base_framework)) {
        return gpucoll_p2p_is_open() && mca_common_gpucoll_takes_collectives();
    }
    pthread_once(&once, look_ahead);
    return will_work;
}

GPUCOLL_EXPORT int MPIX_Query_cuda_support(void);

int MPIX_Query_cuda_support(void)
{
    if (gpucoll_takes_gpu_memory()) {
        return 1;
    }
    int (*stock)(void) = (int (*)(void))dlsym(RTLD_NEXT, __func__);

    return stock != NULL ? stock() : 0;
}

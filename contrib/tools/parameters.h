/* gpucoll's MCA parameters, as Open MPI's files and the environment set them. */
#ifndef TOOLS_PARAMETERS_H
#define TOOLS_PARAMETERS_H

#include <stdio.h>

#include "ompi/mca/common/gpucoll/common_gpucoll_forecast.h"
#include "opal/mca/common/gpucoll/plan/shape.h"

enum { PARAMETER_BYTES = 4096 };

typedef struct parameters {
    gpucoll_preferences_t preferences;
    char tuning_file[PARAMETER_BYTES];
    char topology_file[PARAMETER_BYTES];
    mca_common_gpucoll_forecast_t forecast;
} parameters_t;

/* Lists them all on `listing`. False if Open MPI does not find the component. */
bool parameters_read(parameters_t *parameters, FILE *listing);

#endif

/* What MPI will do with GPU memory once it starts, as the registered MCA parameters tell. */
#ifndef MCA_COMMON_GPUCOLL_FORECAST_H
#define MCA_COMMON_GPUCOLL_FORECAST_H

#include <stdbool.h>

typedef struct mca_common_gpucoll_forecast {
    bool is_cuda_aware;  /* Open MPI itself */
    const char *why_off; /* NULL if the point-to-point layer will be on */
    bool crosses_nodes;  /* it will carry messages between nodes too */
} mca_common_gpucoll_forecast_t;

/* Needs the components registered, as between MPI_T_init_thread and MPI_T_finalize. */
mca_common_gpucoll_forecast_t mca_common_gpucoll_forecast(void);
/* Likewise, or after MPI's start: whether new communicators get the coll component. */
bool mca_common_gpucoll_takes_collectives(void);

/* Whether both messages and collectives will take GPU memory. Leaves Open MPI untouched. */
bool mca_common_gpucoll_forecast_in_child(void);

#endif

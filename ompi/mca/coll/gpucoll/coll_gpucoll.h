/* The coll component: describes MPI's collectives to the engine, in front of the stock ones. */
#ifndef MCA_COLL_GPUCOLL_H
#define MCA_COLL_GPUCOLL_H

#include "ompi/mca/common/gpucoll/common_gpucoll.h"

typedef struct mca_coll_gpucoll_parameters {
    gpucoll_settings_t settings;
    bool report;
    int priority;
    char *behind;
} mca_coll_gpucoll_parameters_t;

extern mca_coll_gpucoll_parameters_t mca_coll_gpucoll_parameters;

void mca_coll_gpucoll_register_parameters(const mca_base_component_t *component);

typedef struct mca_coll_gpucoll_module {
    mca_coll_base_module_t super;
    gpucoll_roster_t roster;
    mca_common_gpucoll_messenger_t messenger;
    gpucoll_track_t *track; /* made by the first call */

    /* What the communicator would use without us; retained. */
    mca_coll_base_module_allreduce_fn_t stock_allreduce;
    mca_coll_base_module_t *stock_allreduce_module;
} mca_coll_gpucoll_module_t;

mca_coll_base_module_t *mca_coll_gpucoll_comm_query(ompi_communicator_t *comm, int *priority);

/* NULL without memory. */
gpucoll_track_t *mca_coll_gpucoll_track(mca_coll_gpucoll_module_t *module);

int mca_coll_gpucoll_allreduce(const void *send, void *receive, int count,
                               ompi_datatype_t *datatype, ompi_op_t *op, ompi_communicator_t *comm,
                               mca_coll_base_module_t *module);

#endif

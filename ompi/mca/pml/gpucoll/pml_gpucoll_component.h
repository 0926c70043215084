/*
 * Sends and receives on GPU memory. Open MPI selects one PML, and leaves out those that the user's
 * list does not name. So this layer is part of the coll component, which calls these from its own
 * functions, and it stands in front of the selected PML by taking over entries of `mca_pml`.
 */
#ifndef MCA_PML_GPUCOLL_COMPONENT_H
#define MCA_PML_GPUCOLL_COMPONENT_H

#include "ompi/mca/common/gpucoll/common_gpucoll.h"

void mca_pml_gpucoll_register(void);
/* Returns what the job has to know of this process's messages. */
uint64_t mca_pml_gpucoll_open(void);
/* Once the PML is selected. The settings must outlive the layer. */
void mca_pml_gpucoll_install(const gpucoll_settings_t *settings);
void mca_pml_gpucoll_close(void);

#endif

/*
 * Host memory that stands in for a GPU buffer with the site's PML. A receive's has the buffer's
 * full length, since a sender may fill it, but mostly gets only a notice and stays untouched.
 * Mapping that anew would cost more than the message, so some is kept. Safe on any thread.
 */
#ifndef MCA_PML_GPUCOLL_BOUNCE_H
#define MCA_PML_GPUCOLL_BOUNCE_H

#include <stddef.h>

/* NULL without memory. */
void *mca_pml_gpucoll_bounce_take(size_t bytes);
/* So many of its first bytes were written. */
void mca_pml_gpucoll_bounce_give_back(void *bounce, size_t touched);
void mca_pml_gpucoll_bounces_close(void);

#endif

/*
 * Host memory that stands in for a GPU buffer with the site's PML. A receive's has the buffer's
 * full length, since a sender may fill it, but mostly gets only a notice and stays untouched.
 * Mapping that anew would cost more than the message, so some is kept. Safe on any thread.
 */
#ifndef MCA_PML_GPUCOLL_BOUNCE_H
#define MCA_PML_GPUCOLL_BOUNCE_H

#include <stddef.h>

typedef struct mca_pml_gpucoll_bounce {
    void *data;
    size_t touched; /* bytes; whoever writes it keeps this true */

    /* Private. */
    struct mca_pml_gpucoll_bounce *next;
    unsigned size_class; /* it has 2^size_class bytes */
} mca_pml_gpucoll_bounce_t;

static inline void *mca_pml_gpucoll_bounce_touch(mca_pml_gpucoll_bounce_t *bounce, size_t bytes)
{
    bounce->touched = bytes > bounce->touched ? bytes : bounce->touched;
    return bounce->data;
}

/* NULL without memory. */
mca_pml_gpucoll_bounce_t *mca_pml_gpucoll_bounce_take(size_t bytes);
/* Also takes NULL. */
void mca_pml_gpucoll_bounce_give_back(mca_pml_gpucoll_bounce_t *bounce);
void mca_pml_gpucoll_bounces_close(void);

#endif

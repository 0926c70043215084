/* What a team's out-of-band messages need of MPI. Each is called only inside an MPI call. */
#ifndef GPUCOLL_TEAM_OOB_H
#define GPUCOLL_TEAM_OOB_H

#include <stdbool.h>

#include "opal/mca/common/gpucoll/plan/node_map.h"

/* Between two ranks, messages with one tag arrive in the order in which they were sent. */
typedef enum gpucoll_oob_tag {
    GPUCOLL_OOB_TAG_FORWARD, /* the team's agreements take it too */
    GPUCOLL_OOB_TAG_BACKWARD,
    GPUCOLL_OOB_TAG_SIGNAL,        /* only for the links of point-to-point messages */
    GPUCOLL_OOB_TAG_ABORT_MESSAGE, /* any team of that rank may get it, or none */
} gpucoll_oob_tag_t;

typedef struct gpucoll_oob_request {
    void *request; /* NULL unless it is under way */
    size_t bytes;  /* that arrived */
} gpucoll_oob_request_t;

/* Some of a team's ranks. */
typedef struct gpucoll_subset {
    const int *ranks; /* NULL: the first ones */
    int size;
    int own; /* our place among them */
} gpucoll_subset_t;

typedef struct gpucoll_oob {
    gpucoll_node_key_t *node_key; /* 0 for a rank without a GPU driver */
    /* As the team parameters' `agree`. */
    gpucoll_status_t (*agree_among)(void *oob_context, gpucoll_subset_t subset, uint64_t *values);

    gpucoll_status_t (*send)(void *oob_context, gpucoll_oob_tag_t oob_tag, int rank,
                             const void *data, size_t bytes, gpucoll_oob_request_t *oob_request);
    gpucoll_status_t (*receive)(void *oob_context, gpucoll_oob_tag_t oob_tag, int rank, void *data,
                                size_t bytes, gpucoll_oob_request_t *oob_request);
    /* GPUCOLL_BUSY while it is under way. */
    gpucoll_status_t (*test)(gpucoll_oob_request_t *oob_request);
    /* Gives up one that is under way. False if MPI may still use its data. */
    bool (*withdraw)(gpucoll_oob_request_t *oob_request);
    /* Takes an abort message from any rank, if one has come. */
    bool (*take_abort_message)(void *oob_context, void *data, size_t bytes);
} gpucoll_oob_t;

#endif

/* All that planning may know of a call. Every rank derives the same shape from the ballot. */
#ifndef GPUCOLL_PLAN_SHAPE_H
#define GPUCOLL_PLAN_SHAPE_H

#include <stdbool.h>
#include <stdint.h>

#define GPUCOLL_ALGORITHMS(X)                                                                      \
    X(AUTO, "auto")                                                                                \
    X(DIRECT, "direct")                                                                            \
    X(RING, "ring")                                                                                \
    X(TREE, "tree")                                                                                \
    X(PAT, "pat")                                                                                  \
    X(NVLS, "nvls")                                                                                \
    X(NVLS_TREE, "nvls_tree")                                                                      \
    X(COPY_ENGINE, "copy_engine")                                                                  \
    X(COLLNET_CHAIN, "collnet_chain")                                                              \
    X(COLLNET_DIRECT, "collnet_direct")                                                            \
    X(HOST, "host")

#define GPUCOLL_PROTOCOLS(X) X(AUTO, "auto") X(LL, "ll") X(LL128, "ll128") X(SIMPLE, "simple")

typedef enum gpucoll_algorithm {
#define GPUCOLL_ENUMERATOR(name, text) GPUCOLL_ALGORITHM_##name,
    GPUCOLL_ALGORITHMS(GPUCOLL_ENUMERATOR)
#undef GPUCOLL_ENUMERATOR
} gpucoll_algorithm_t;

typedef enum gpucoll_protocol {
#define GPUCOLL_ENUMERATOR(name, text) GPUCOLL_PROTOCOL_##name,
    GPUCOLL_PROTOCOLS(GPUCOLL_ENUMERATOR)
#undef GPUCOLL_ENUMERATOR
} gpucoll_protocol_t;

typedef enum gpucoll_collective {
    GPUCOLL_ALLREDUCE,
} gpucoll_collective_t;

/* Where a rank keeps data. The first two are the call's sides. */
typedef enum gpucoll_space {
    GPUCOLL_INPUT,
    GPUCOLL_OUTPUT,
    GPUCOLL_LANE,
} gpucoll_space_t;

enum { GPUCOLL_SIDES = 2, GPUCOLL_NO_GPU = -1 };

/* Who can load and store a buffer, from most to fewest. */
typedef enum gpucoll_reach {
    GPUCOLL_REACH_NONE,   /* it is empty */
    GPUCOLL_REACH_MAPPED, /* any rank's kernels */
    GPUCOLL_REACH_OWN,    /* its owner's kernels */
    GPUCOLL_REACH_HOST,   /* its owner's CPU */
} gpucoll_reach_t;

typedef struct gpucoll_member {
    int gpu; /* the lowest rank on the same GPU, or GPUCOLL_NO_GPU */
    gpucoll_reach_t reach[GPUCOLL_SIDES];
} gpucoll_member_t;

/* The parameters that affect the path; a communicator's ranks all have the same. */
typedef struct gpucoll_preferences {
    int algorithm; /* gpucoll_algorithm_t */
    int protocol;  /* gpucoll_protocol_t */
    int channels;  /* 0: by size */
    bool share_gpu;
} gpucoll_preferences_t;

typedef struct gpucoll_shape {
    gpucoll_collective_t collective;
    int size;
    uint64_t bytes;
    int sm_count;    /* the fewest that any rank's GPU has for each rank on it */
    bool host_lanes; /* GPUs cannot map each other */
    const gpucoll_member_t *members;
    const gpucoll_preferences_t *preferences;
} gpucoll_shape_t;

#endif

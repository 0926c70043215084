/* The decision that no kernel runs a call: how it then goes to the stock component, and why. */
#ifndef GPUCOLL_COLL_STAGING_H
#define GPUCOLL_COLL_STAGING_H

#include "opal/mca/common/gpucoll/coll/task.h"

typedef enum gpucoll_staging_mode {
    GPUCOLL_STAGING_NONE,      /* the stock call as it was made */
    GPUCOLL_STAGING_WHOLE,     /* the same call on host copies */
    GPUCOLL_STAGING_FRAGMENTS, /* bounded pieces, as all ranks agreed */
} gpucoll_staging_mode_t;

typedef struct gpucoll_staging {
    const char *why; /* static; NULL until it is decided */
    bool allowed;    /* even in strict mode */
    bool alone;      /* with no agreement: each rank makes the stock call that its caller made */
    bool follows;    /* alone, and other ranks may be inside that call already */
    bool avoids_time_slices; /* so results go back in copies that take none */
    gpucoll_staging_mode_t mode;
    uint64_t longest_bytes; /* of any rank's blocks */
    uint64_t element;       /* the key that all ranks have, or 0 */
} gpucoll_staging_t;

static inline gpucoll_staging_t gpucoll_staging_all_on_host(void)
{
    return (gpucoll_staging_t){.why = gpucoll_stock_path.note, .allowed = true};
}

static inline gpucoll_staging_t gpucoll_staging_alone(const char *why, bool allowed)
{
    return (gpucoll_staging_t){
        .why = why, .allowed = allowed, .alone = true, .mode = GPUCOLL_STAGING_WHOLE};
}

static inline gpucoll_staging_t gpucoll_staging_short_across_nodes(void)
{
    return gpucoll_staging_alone("short, and ranks on several nodes", true);
}

static inline gpucoll_staging_t gpucoll_staging_following(const char *why)
{
    gpucoll_staging_t staging = gpucoll_staging_alone(why, true);

    staging.follows = true;
    return staging;
}

/* How an agreed call is staged, if it comes to that. In a group only reductions need fragments. */
static inline gpucoll_staging_t gpucoll_staging_agreed(const gpucoll_task_env_t *env,
                                                       uint64_t longest_bytes, uint64_t element)
{
    const bool fragments = element != 0 && (env->team->params.remote_size > 0 ||
                                            gpucoll_pattern_reduces(env->call->pattern));

    return (gpucoll_staging_t){.mode =
                                   fragments ? GPUCOLL_STAGING_FRAGMENTS : GPUCOLL_STAGING_WHOLE,
                               .longest_bytes = longest_bytes,
                               .element = element};
}

/* Decides for it after a failure in set-up, which all ranks know of. */
static inline void gpucoll_staging_fall_back(gpucoll_staging_t *staging, gpucoll_status_t reason)
{
    /* A busy context passes, and strict mode must not fail a program by its timing. */
    staging->allowed = reason == GPUCOLL_ERR_CONTEXT_BUSY;
    staging->why = staging->allowed                 ? "the GPU was too busy to load kernels"
                   : reason == GPUCOLL_ERR_NO_IMAGE ? "no kernel image"
                   : reason == GPUCOLL_ERR_MAY_BE_BUSY
                       ? "a graph came before the kernels were loaded"
                       : "set-up failed";
}

#endif

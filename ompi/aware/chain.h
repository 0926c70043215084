/*
 * Stands between a program and Open MPI, and leaves room for a PMPI tool. The work is done under
 * the PMPI_ name, which Fortran's bindings and tools call. The MPI_ name leads there too, through a
 * tool if one was loaded after us. So in either order a tool sees each call once, as the program
 * made it.
 */
#ifndef GPUCOLL_AWARE_CHAIN_H
#define GPUCOLL_AWARE_CHAIN_H

#include <stdatomic.h>
#include <stddef.h>

#include "opal/mca/common/gpucoll/base/status.h"

/* Filled in at first use, which can come before a constructor of ours would run. */
typedef struct gpucoll_aware_link {
    const char *name;     /* the PMPI_ one */
    _Atomic(void *) tool; /* its MPI_ function, if any */
    _Atomic(void *) next; /* Open MPI's PMPI_ function, or a tool's that defines both names */
} gpucoll_aware_link_t;

void gpucoll_aware_link_resolve(gpucoll_aware_link_t *link);

static inline gpucoll_aware_link_t *gpucoll_aware_link(gpucoll_aware_link_t *link)
{
    if (link->next == NULL) {
        gpucoll_aware_link_resolve(link);
    }
    return link;
}

#define GPUCOLL_AWARE_FOLLOW(name, field)                                                          \
    ((__typeof__(&PMPI_##name))(void *)gpucoll_aware_link(&link_##name)->field)
#define GPUCOLL_AWARE_NEXT(name) GPUCOLL_AWARE_FOLLOW(name, next)

/* Defines MPI_<name> and PMPI_<name>. The function's body follows. */
#define GPUCOLL_AWARE_WRAP(name, parameters, arguments)                                            \
    static gpucoll_aware_link_t link_##name = {"PMPI_" #name, NULL, NULL};                         \
    static int wrapped_##name parameters;                                                          \
                                                                                                   \
    GPUCOLL_EXPORT int MPI_##name parameters                                                       \
    {                                                                                              \
        __typeof__(&PMPI_##name) tool = GPUCOLL_AWARE_FOLLOW(name, tool);                          \
                                                                                                   \
        return tool != NULL ? tool arguments : wrapped_##name arguments;                           \
    }                                                                                              \
                                                                                                   \
    GPUCOLL_EXPORT int PMPI_##name parameters                                                      \
    {                                                                                              \
        return wrapped_##name arguments;                                                           \
    }                                                                                              \
                                                                                                   \
    static int wrapped_##name parameters

#endif

/*
 * Fails what gpucoll calls, one point at a time and from outside: hooks stand in the driver's
 * table, in the transports' tables, and for the functions that gpucoll's libraries import.
 */
#ifndef TEST_FAULTS_H
#define TEST_FAULTS_H

#include "test/support/support.h"

typedef enum { DRIVER_CALL, ALLOCATION, SYSTEM_CALL, TRANSPORT_CALL, LAYERS } layer_t;

typedef enum {
    NO_RESOURCE,
    GPU_MEMORY,
    PINNED_MEMORY,
    SHARED_MEMORY,
    HOST_MEMORY,
    DESCRIPTORS,
    THREADS,
} resource_t;

/* libraries.c */

/* Of a library that is loaded, by the start of its file's name; else NULL. */
void *library_symbol(const char *library, const char *symbol);
/* Writes a pointer, even into a constant table. */
void overwrite(void **place, void *value);
/* What the symbol means to gpucoll's libraries, or NULL. */
void *find_import(const char *symbol);
/* In gpucoll's libraries, and perhaps libmpi. */
void redirect_imports(const char *symbol, void *to, bool in_open_mpi);
/* For an address in gpucoll's code, the name of its library; else NULL. */
const char *locate_code(const void *address, uintptr_t *offset);

/* hooks.c */
void hooks_install(void);

/* ledger.c: what gpucoll has acquired, by the call that releases it. Safe on any thread. */

void ledger_add(const char *release, uintptr_t value, const char *acquisition);
bool ledger_remove(const char *release, uintptr_t value);
void ledger_remove_within(const char *release, uintptr_t start, uintptr_t bytes);
bool ledger_awaits(const char *release);
/* Forgets all, and returns how many there were. */
int ledger_clear(bool prints);

/* points.c: a point is a call and its stack. Safe on any thread. */

typedef struct arming {
    const char *scenario;
    bool lasts; /* what runs out at the point stays out */
} arming_t;

bool is_exhaustive(void);
/* The first point to come that has not been tried will fail. */
void points_arm(arming_t arming);
/* Ends a shortage too. */
void points_disarm(void);
bool point_has_struck(bool forgets);
/* Whether the call is to fail. `bytes` count only for host memory. */
bool point_fails(const char *call, layer_t layer, resource_t resource, size_t bytes);
void points_note_free(size_t bytes);
const int *points_by_layer(void);

/* sweep.c */

/* Every rank, and no gpucoll. */
extern MPI_Comm plain;

/* Makes its buffers, calls `begin_faults`, and then its MPI calls. */
typedef void scenario_t(const void *variant);

/*
 * Runs it on a fresh engine each time, until it has no new point. The first `victims` ranks fail in
 * turn, or in an exhaustive sweep all.
 */
void sweep(const char *name, scenario_t *scenario, const void *variant, int victims);
/* For a scenario that sends GPU memory: a fresh engine is not in front of the PML yet. */
void start_messages(void);
void begin_faults(void);
/* Collective. Once a point has struck it ends the faults, and what follows has to succeed. */
bool end_faults_if_struck(void);

static inline int first_error(int error, int other)
{
    return error != MPI_SUCCESS ? error : other;
}

/* Collective: whether any rank has an error, which takes a fault. */
bool any_failed(int error);
/* Likewise, and then all must have one. */
bool all_failed(int error);

#endif

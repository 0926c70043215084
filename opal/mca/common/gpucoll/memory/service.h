/*
 * The service thread answers peers while this rank does something else: it grants memory, drops
 * mappings that their owners freed, watches for freed exports, and gives back resources whose
 * context has become idle. With nothing to watch it sleeps.
 */
#ifndef GPUCOLL_MEMORY_SERVICE_H
#define GPUCOLL_MEMORY_SERVICE_H

#include "opal/mca/common/gpucoll/memory/wire.h"

/* Runs on the service thread. */
typedef void (*gpucoll_wire_am_handler_t)(const gpucoll_wire_am_t *am);

/* Does nothing the second time. From then on gpucoll_wire_self names this process. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_service_start(void);
GPUCOLL_EXPORT void gpucoll_service_set_am_handler(gpucoll_wire_am_handler_t handler);
void gpucoll_service_set_decline_handler(void (*handler)(gpucoll_region_t place));
/* It has more to look after, such as a multicast binding to drop once the memory is freed. */
void gpucoll_service_wake(void);
void gpucoll_service_stop(void);

#endif

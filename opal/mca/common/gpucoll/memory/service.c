#include "opal/mca/common/gpucoll/memory/service.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "opal/mca/common/gpucoll/base/progress.h"
#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/memory/export.h"
#include "opal/mca/common/gpucoll/memory/import.h"
#include "opal/mca/common/gpucoll/memory/multicast.h"
#include "opal/mca/common/gpucoll/memory/segment.h"

/* Waking is all that an idle process pays for, and a freed buffer has to be dropped in 50 ms. */
enum { RECALL_PERIOD_NS = 45 * GPUCOLL_MS };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int listener = -1;
static atomic_bool has_bindings;
static _Atomic(gpucoll_wire_am_handler_t) am_handler;
static void (*_Atomic decline_handler)(gpucoll_region_t place);

static void answer_request(int connection, const gpucoll_message_t *request)
{
    gpucoll_message_t answer = {0};
    int descriptor = -1;
    const gpucoll_status_t status =
        gpucoll_region_is_segment(request->region)
            ? gpucoll_segment_grant(request->region.id, &answer.grant, &descriptor)
            : gpucoll_export_grant(request->sender, request->region, request->piece, &answer.grant,
                                   &descriptor);

    answer.kind = status == GPUCOLL_OK ? GPUCOLL_MESSAGE_GRANT : GPUCOLL_MESSAGE_REFUSAL;
    if (status != GPUCOLL_OK) {
        snprintf(answer.why, sizeof answer.why, "%s", gpucoll_explanation());
    }
    gpucoll_wire_send(connection, &answer, descriptor);
    if (descriptor >= 0) {
        close(descriptor);
    }
}

static void drain_releases(void)
{
    gpucoll_releases_drain_in_background(!gpucoll_imports_are_held());
}

static void serve_one(void)
{
    gpucoll_message_t message;
    int connection;

    if (gpucoll_wire_accept(listener, &connection) != GPUCOLL_OK) {
        return;
    }
    if (gpucoll_wire_receive(connection, &message, NULL) == GPUCOLL_OK) {
        const gpucoll_wire_am_handler_t handler = am_handler;
        if (message.kind == GPUCOLL_MESSAGE_REQUEST) {
            answer_request(connection, &message);
        } else if (message.kind == GPUCOLL_MESSAGE_DROP) {
            gpucoll_import_drop(message.sender, message.region.id);
            drain_releases();
        } else if (message.kind == GPUCOLL_MESSAGE_DECLINE && decline_handler != NULL) {
            decline_handler(message.region);
        } else if (message.kind == GPUCOLL_MESSAGE_AM && handler != NULL &&
                   message.am.bytes <= GPUCOLL_WIRE_AM_BYTES) {
            handler(&message.am);
        }
    }
    gpucoll_wire_disconnect(connection);
}

static gpucoll_source_state_t recall(gpucoll_poll_mode_t mode)
{
    (void)mode;
    gpucoll_exports_invalidate(false);
    if (!gpucoll_imports_are_held() && atomic_exchange(&has_bindings, false) &&
        gpucoll_multicasts_sweep()) {
        has_bindings = true;
    }
    drain_releases();
    return has_bindings || gpucoll_exports_exist() || gpucoll_releases_exist()
               ? GPUCOLL_SOURCE_PENDING
               : GPUCOLL_SOURCE_IDLE;
}

static gpucoll_source_state_t poll_listener(gpucoll_poll_mode_t mode);

static gpucoll_source_t recalls = {.poll = recall,
                                   .thread = GPUCOLL_THREAD_SERVICE,
                                   .period_ns = RECALL_PERIOD_NS,
                                   .linger_ns = RECALL_PERIOD_NS};
static gpucoll_source_t requests = {
    .poll = poll_listener, .thread = GPUCOLL_THREAD_SERVICE, .awaits_descriptors = true};

static gpucoll_source_state_t poll_listener(gpucoll_poll_mode_t mode)
{
    (void)mode;
    if (poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 0) > 0) {
        serve_one();
    }
    if (gpucoll_exports_exist()) {
        gpucoll_source_wake(&recalls);
    }
    gpucoll_source_await(&requests, listener);
    return GPUCOLL_SOURCE_IDLE;
}

static void stop(void)
{
    gpucoll_source_stop(&requests);
    gpucoll_source_stop(&recalls);
    gpucoll_exports_invalidate(true);
    gpucoll_wire_stop_listening();
    listener = -1;
}

static gpucoll_status_t start(void)
{
    GPUCOLL_TRY(gpucoll_wire_listen(&listener));
    has_bindings = false;
    gpucoll_status_t status = gpucoll_source_start(&requests);

    if (status == GPUCOLL_OK) {
        status = gpucoll_source_start(&recalls);
    }
    if (status != GPUCOLL_OK) {
        stop();
        return status;
    }
    gpucoll_releases_on_first(gpucoll_service_wake);
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_service_start(void)
{
    pthread_mutex_lock(&lock);
    const gpucoll_status_t status = listener < 0 ? start() : GPUCOLL_OK;
    pthread_mutex_unlock(&lock);

    return status;
}

void gpucoll_service_set_am_handler(gpucoll_wire_am_handler_t handler)
{
    am_handler = handler;
}

void gpucoll_service_set_decline_handler(void (*handler)(gpucoll_region_t place))
{
    decline_handler = handler;
}

void gpucoll_service_wake(void)
{
    has_bindings = true;
    gpucoll_source_wake(&recalls);
}

void gpucoll_service_stop(void)
{
    if (listener >= 0) {
        gpucoll_releases_on_first(NULL);
        stop();
    }
}

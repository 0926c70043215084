#include "opal/mca/common/gpucoll/memory/service.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/memory/export.h"
#include "opal/mca/common/gpucoll/memory/import.h"
#include "opal/mca/common/gpucoll/memory/multicast.h"
#include "opal/mca/common/gpucoll/memory/segment.h"

/* Waking is all that an idle process pays for, and a freed buffer has to be dropped in 50 ms. */
enum { RECALL_PERIOD_MS = 45 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t service_thread;
static int listener = -1;
static int wake_event = -1;
static atomic_bool stopping;
static bool has_bindings;
static _Atomic(gpucoll_note_handler_t) note_handler;

static void answer_request(int connection, const gpucoll_message_t *request)
{
    gpucoll_message_t answer = {0};
    int descriptor = -1;
    const gpucoll_status_t status =
        gpucoll_region_is_segment(request->region)
            ? gpucoll_segment_grant(request->region.id, &answer.grant, &descriptor)
            : gpucoll_export_grant(request->sender, request->region, &answer.grant, &descriptor);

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
        const gpucoll_note_handler_t handler = note_handler;
        if (message.kind == GPUCOLL_MESSAGE_REQUEST) {
            answer_request(connection, &message);
        } else if (message.kind == GPUCOLL_MESSAGE_DROP) {
            gpucoll_import_drop(message.sender, message.region.id);
            drain_releases();
        } else if (message.kind == GPUCOLL_MESSAGE_NOTE && handler != NULL &&
                   message.note.bytes <= GPUCOLL_NOTE_BYTES) {
            handler(&message.note);
        }
    }
    gpucoll_wire_hang_up(connection);
}

static int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static bool has_rounds_to_make(void)
{
    return has_bindings || gpucoll_exports_exist() || gpucoll_releases_exist();
}

static void *serve(void *unused)
{
    struct pollfd events[] = {{.fd = wake_event, .events = POLLIN},
                              {.fd = listener, .events = POLLIN}};
    int64_t last_recall = now_ms();
    eventfd_t unread;

    while (!stopping) {
        poll(events, 2, has_rounds_to_make() ? RECALL_PERIOD_MS : -1);
        has_bindings |= events[0].revents != 0 && eventfd_read(wake_event, &unread) == 0;
        if (events[1].revents != 0) {
            serve_one();
        }
        if (now_ms() - last_recall >= RECALL_PERIOD_MS) {
            gpucoll_exports_recall(false);
            if (has_bindings && !gpucoll_imports_are_held()) {
                has_bindings = gpucoll_multicasts_sweep();
            }
            drain_releases();
            last_recall = now_ms();
        }
    }
    gpucoll_exports_recall(true);
    return unused;
}

gpucoll_status_t gpucoll_thread_start_with(pthread_t *thread, void *(*body)(void *), void *argument,
                                           const char *name)
{
    sigset_t all;
    sigset_t callers;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    const int error = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    if (error != 0) {
        errno = error;
        return gpucoll_fail_system("pthread_create");
    }
    pthread_setname_np(*thread, name);
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_thread_start(pthread_t *thread, void *(*body)(void *), const char *name)
{
    return gpucoll_thread_start_with(thread, body, NULL, name);
}

static void close_descriptors(void)
{
    gpucoll_wire_stop_listening();
    close(wake_event);
    listener = -1;
    wake_event = -1;
}

static gpucoll_status_t start(void)
{
    GPUCOLL_TRY(gpucoll_wire_listen(&listener));
    stopping = false;
    has_bindings = false;
    wake_event = eventfd(0, EFD_CLOEXEC);
    const gpucoll_status_t status =
        wake_event < 0 ? gpucoll_fail_system("eventfd")
                       : gpucoll_thread_start(&service_thread, serve, "gpucoll-service");
    if (status != GPUCOLL_OK) {
        close_descriptors();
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

void gpucoll_service_on_note(gpucoll_note_handler_t handler)
{
    note_handler = handler;
}

void gpucoll_service_wake(void)
{
    eventfd_write(wake_event, 1);
}

void gpucoll_service_stop(void)
{
    if (listener >= 0) {
        gpucoll_releases_on_first(NULL);
        stopping = true;
        eventfd_write(wake_event, 1);
        pthread_join(service_thread, NULL);
        close_descriptors();
    }
}

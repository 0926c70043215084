#include "opal/mca/common/gpucoll/observe/observe.h"

#include <pthread.h>

#include "opal/mca/common/gpucoll/observe/listeners.h"
#include "opal/mca/common/gpucoll/observe/recorder.h"
#include "opal/mca/common/gpucoll/observe/tally.h"
#include "opal/mca/common/gpucoll/observe/text.h"

enum { REMEMBERED_STREAMS = 64 };

static const gpucoll_path_t no_path = {
    .algorithm = "-", .protocol = "-", .transport = "-", .note = ""};

static _Thread_local int64_t elapsed_ns;

static pthread_mutex_t launch_lock = PTHREAD_MUTEX_INITIALIZER;
/* The latest launch on each of the streams that had one last. A free place has time 0. */
static gpucoll_event_t launches[REMEMBERED_STREAMS];

GPUCOLL_OUT_OF_LINE static void tell_operation(const gpucoll_activity_t *activity,
                                               gpucoll_event_kind_t kind, uint64_t now,
                                               const gpucoll_path_t *path, bool failed)
{
    char object[GPUCOLL_NAME_BYTES];
    const gpucoll_operation_event_t operation = {.id = activity->id,
                                                 .call = activity->call,
                                                 .object = object,
                                                 .sequence = activity->sequence,
                                                 .bytes = activity->bytes,
                                                 .peer = activity->peer,
                                                 .overlaps = activity->overlaps,
                                                 .failed = failed,
                                                 .algorithm = path->algorithm,
                                                 .protocol = path->protocol,
                                                 .transport = path->transport,
                                                 .note = path->note};

    gpucoll_object_name(&activity->object, object);
    gpucoll_listeners_tell(
        &(gpucoll_event_t){kind, now, activity->begin_ns, .operation = operation});
}

void gpucoll_activity_begin(gpucoll_activity_t *activity)
{
    activity->is_open = true;
    gpucoll_recorder_begin(activity);
    if (GPUCOLL_PEEK(gpucoll_observers) != 0) {
        activity->begin_ns = gpucoll_event_time();
        gpucoll_nvtx_begin(activity);
        tell_operation(activity, GPUCOLL_EVENT_OPERATION_BEGIN, activity->begin_ns, &no_path,
                       false);
    }
}

void gpucoll_activity_end(gpucoll_activity_t *activity, const gpucoll_path_t *path, bool failed)
{
    uint64_t end_ns = 0;

    if (!activity->is_open) {
        return;
    }
    activity->is_open = false;
    path = path != NULL && !failed ? path : &no_path;
    gpucoll_recorder_end(activity, path, failed);
    if (activity->begin_ns != 0) {
        end_ns = gpucoll_event_time();
        elapsed_ns = (int64_t)(end_ns - activity->begin_ns);
        gpucoll_nvtx_end(activity);
        tell_operation(activity, GPUCOLL_EVENT_OPERATION_END, end_ns, path, failed);
    }
    if (path != &no_path) {
        gpucoll_totals_add(activity->is_message         ? GPUCOLL_OF_MESSAGES
                           : activity->object.is_window ? GPUCOLL_OF_WINDOWS
                                                        : GPUCOLL_OF_COLLECTIVES,
                           path->algorithm, activity->bytes, end_ns - activity->begin_ns);
    }
}

int64_t gpucoll_activity_elapsed_ns(void)
{
    return elapsed_ns;
}

/* That stream's place, or else the one that has been unused for longest. */
static gpucoll_event_t *launch_on(const void *stream)
{
    gpucoll_event_t *oldest = launches;

    for (gpucoll_event_t *launch = launches; launch < launches + REMEMBERED_STREAMS; launch++) {
        if (launch->time_ns != 0 && launch->kernel.stream == stream) {
            return launch;
        }
        oldest = launch->time_ns < oldest->time_ns ? launch : oldest;
    }
    return oldest;
}

void gpucoll_tell_launch(const char *name, unsigned blocks, void *stream)
{
    const uint64_t now = gpucoll_event_time();
    const gpucoll_event_t event = {GPUCOLL_EVENT_KERNEL_LAUNCH, now, now,
                                   .kernel = {.name = name, .stream = stream, .blocks = blocks}};

    pthread_mutex_lock(&launch_lock);
    *launch_on(stream) = event;
    pthread_mutex_unlock(&launch_lock);
    gpucoll_listeners_tell(&event);
}

void gpucoll_tell_outcome(void *stream, bool paused)
{
    pthread_mutex_lock(&launch_lock);
    gpucoll_event_t *launch = launch_on(stream);
    gpucoll_event_t event = *launch;
    const bool is_known = event.time_ns != 0 && event.kernel.stream == stream;

    if (is_known) {
        launch->time_ns = 0;
    }
    pthread_mutex_unlock(&launch_lock);
    if (is_known) {
        event.kind = GPUCOLL_EVENT_KERNEL_END;
        event.time_ns = gpucoll_event_time();
        event.kernel.paused = paused;
        gpucoll_listeners_tell(&event);
    }
}

void gpucoll_tell_step(const gpucoll_step_event_t *step)
{
    const uint64_t now = gpucoll_event_time();

    gpucoll_listeners_tell(&(gpucoll_event_t){GPUCOLL_EVENT_PROXY_STEP, now, now, .step = *step});
}

#include "opal/mca/common/gpucoll/observe/recorder.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "opal/mca/common/gpucoll/base/clock.h"
#include "opal/mca/common/gpucoll/base/spinlock.h"
#include "opal/mca/common/gpucoll/observe/tally.h"
#include "opal/mca/common/gpucoll/observe/text.h"

/* A reader may have interrupted the lock's holder, so in the end it reads without it. */
enum { TRIES_TO_READ = 1000 };

typedef struct record {
    gpucoll_activity_t activity; /* with an id of 0 if it is unused */
    int64_t began_ns;            /* 0: unknown */
    enum { DONE, RUNNING, FAILED, STARTED } state;
    gpucoll_path_t path;           /* unknown if it has no algorithm */
    char name[GPUCOLL_NAME_BYTES]; /* the object's may be gone */
} record_t;

_Atomic uint64_t gpucoll_latest_activity;

static gpucoll_spinlock_t lock;
static record_t records[GPUCOLL_RECORDS];
static unsigned latest_slot;
static unsigned running; /* of the records */
static atomic_int job_rank;
static int taken_signal;

/* This clock costs no more than a load. */
static int64_t coarse_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * GPUCOLL_SECOND + now.tv_nsec;
}

/* A running operation keeps its slot, unless all others are running too. */
static unsigned next_slot(void)
{
    for (unsigned step = 1; running < GPUCOLL_RECORDS && step < GPUCOLL_RECORDS; step++) {
        if (records[(latest_slot + step) % GPUCOLL_RECORDS].state != RUNNING) {
            return (latest_slot + step) % GPUCOLL_RECORDS;
        }
    }
    return latest_slot;
}

void gpucoll_recorder_begin(gpucoll_activity_t *activity)
{
    const int64_t now_ns = coarse_ns();

    gpucoll_spin_lock(&lock);
    activity->id = GPUCOLL_PEEK(gpucoll_latest_activity) + 1;
    GPUCOLL_POKE(gpucoll_latest_activity, activity->id);
    activity->slot = latest_slot = next_slot();
    record_t *record = &records[activity->slot];

    running += record->state != RUNNING;
    record->activity = *activity;
    record->began_ns = now_ns;
    record->state = RUNNING;
    record->path.algorithm = NULL;
    strncpy(record->name, activity->object.name, sizeof record->name - 1);
    gpucoll_spin_unlock(&lock);
}

void gpucoll_recorder_end(const gpucoll_activity_t *activity, const gpucoll_path_t *path,
                          bool failed)
{
    record_t *record = &records[activity->slot];

    gpucoll_spin_lock(&lock);
    if (record->activity.id == activity->id) {
        running--;
        record->state = failed ? FAILED : DONE;
        record->path = *path;
    }
    gpucoll_spin_unlock(&lock);
}

/* Printing. */

static const size_t column_starts[] = {2, 10, 19, 43, 52, 63, 69, 89};

enum { COLUMNS = sizeof column_starts / sizeof column_starts[0], PATH_BYTES = 128 };

/* A cell that is NULL is unknown. */
static void add_row(gpucoll_text_t *text, const char *const cells[COLUMNS])
{
    const size_t line = text->length;

    for (int column = 0; column < COLUMNS; column++) {
        gpucoll_text_add(text, " ");
        for (size_t at = text->length - line; at < column_starts[column]; at++) {
            gpucoll_text_add(text, " ");
        }
        gpucoll_text_add(text, cells[column] != NULL ? cells[column] : "-");
    }
    gpucoll_text_add(text, "\n");
}

static void add_path(gpucoll_text_t *text, const gpucoll_path_t *path)
{
    const char *const parts[] = {path->protocol, path->transport};

    gpucoll_text_add(text, path->algorithm != NULL ? path->algorithm : "-");
    for (size_t i = 0; path->algorithm != NULL && i < sizeof parts / sizeof parts[0]; i++) {
        if (parts[i] != NULL && strcmp(parts[i], "-") != 0) {
            gpucoll_text_add(text, "/");
            gpucoll_text_add(text, parts[i]);
        }
    }
}

static void add_record(gpucoll_text_t *text, const record_t *record)
{
    static const char *const states[] = {"done", "running", "failed", "started"};
    const gpucoll_activity_t *activity = &record->activity;
    const uint64_t age_ms = (uint64_t)((coarse_ns() - record->began_ns) / GPUCOLL_MS);
    char digits[4][GPUCOLL_DECIMAL_BYTES];
    char path[PATH_BYTES];
    char name[GPUCOLL_PRINTABLE_NAME_BYTES];
    const char *const cells[COLUMNS] = {
        record->began_ns != 0 ? gpucoll_decimal(age_ms, digits[0]) : NULL,
        states[record->state],
        activity->call,
        gpucoll_decimal(activity->sequence, digits[1]),
        gpucoll_decimal(activity->bytes, digits[2]),
        activity->peer >= 0 ? gpucoll_decimal((uint64_t)activity->peer, digits[3]) : NULL,
        path,
        name};

    add_path(&(gpucoll_text_t){path, sizeof path, 0}, &record->path);
    gpucoll_printable_name(
        &(gpucoll_object_t){record->name, activity->object.handle, activity->object.is_window},
        name);
    add_row(text, cells);
}

/* Those whose latest call came after activity `from` and before activity `to`. */
static void add_tallies(gpucoll_text_t *text, uint64_t from, uint64_t to, bool only_running)
{
    for (const gpucoll_tally_t *tally = gpucoll_tally_first(); tally != NULL; tally = tally->next) {
        const char *name = tally->name;
        const uint64_t follows = tally->follows;
        record_t record = {.activity = {.call = tally->call,
                                        .object.handle = tally->handle,
                                        .sequence = tally->begun,
                                        .bytes = tally->latest_bytes,
                                        .peer = GPUCOLL_NO_PEER},
                           .state = tally->ended == tally->begun ? DONE : RUNNING,
                           .path.algorithm = GPUCOLL_TALLY_ALGORITHM};

        record.state = tally->overlaps ? STARTED : record.state;
        if (name != NULL && record.activity.sequence != 0 && follows >= from && follows < to &&
            (record.state == RUNNING || !only_running)) {
            strncpy(record.name, name, sizeof record.name - 1);
            add_record(text, &record);
        }
    }
}

static void copy_records(record_t *copies)
{
    int tries = 0;

    while (!gpucoll_spin_try_lock(&lock) && ++tries < TRIES_TO_READ) {
        sched_yield();
    }
    memcpy(copies, records, sizeof records);
    if (tries < TRIES_TO_READ) {
        gpucoll_spin_unlock(&lock);
    }
}

static const record_t *first_after(const record_t *copies, uint64_t id)
{
    const record_t *first = NULL;

    for (const record_t *record = copies; record < copies + GPUCOLL_RECORDS; record++) {
        first =
            record->activity.id > id && (first == NULL || record->activity.id < first->activity.id)
                ? record
                : first;
    }
    return first;
}

size_t gpucoll_recorder_format(char start[GPUCOLL_RECORDER_TEXT_BYTES])
{
    static const char *const headings[COLUMNS] = {"ms ago", "state", "call", "number",
                                                  "bytes",  "peer",  "path", "on"};
    gpucoll_text_t text = {start, GPUCOLL_RECORDER_TEXT_BYTES, 0};
    record_t copies[GPUCOLL_RECORDS];
    char digits[GPUCOLL_DECIMAL_BYTES];
    uint64_t id = 0;

    copy_records(copies);
    gpucoll_text_add(&text, "gpucoll: the last operations of rank ");
    gpucoll_text_add(&text, gpucoll_decimal((uint64_t)job_rank, digits));
    gpucoll_text_add(&text, "\n");
    add_row(&text, headings);
    for (const record_t *record; (record = first_after(copies, id)) != NULL;
         id = record->activity.id) {
        add_tallies(&text, id, record->activity.id, record->activity.id != id + 1);
        add_record(&text, record);
    }
    add_tallies(&text, id, UINT64_MAX, false);
    return text.length;
}

void gpucoll_recorder_print(void)
{
    char text[GPUCOLL_RECORDER_TEXT_BYTES];
    const size_t length = gpucoll_recorder_format(text);

    for (ssize_t done = 0, written = 1; (size_t)done < length && written > 0; done += written) {
        written = write(STDERR_FILENO, text + done, length - (size_t)done);
    }
}

/* On request. */

static void hear_request(int signal_number)
{
    const int saved = errno;

    (void)signal_number;
    gpucoll_recorder_print();
    errno = saved;
}

static bool is_handled_by(int signal_number, void (*handler)(int))
{
    struct sigaction present;

    return sigaction(signal_number, NULL, &present) == 0 && present.sa_handler == handler;
}

void gpucoll_recorder_open(int rank, int signal_number)
{
    const struct sigaction action = {.sa_handler = hear_request, .sa_flags = SA_RESTART};

    job_rank = rank;
    if (signal_number != 0 && is_handled_by(signal_number, SIG_DFL) &&
        sigaction(signal_number, &action, NULL) == 0) {
        taken_signal = signal_number;
    }
}

void gpucoll_recorder_close(void)
{
    if (taken_signal != 0 && is_handled_by(taken_signal, hear_request)) {
        signal(taken_signal, SIG_DFL);
    }
    taken_signal = 0;
}

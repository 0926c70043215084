/*
 * A rank that fails tells those that wait for it, through MPI, since its own way to them may be
 * what broke. Calls that go well send nothing.
 */
#include "opal/mca/common/gpucoll/engine/nodes/nodes.h"

#include <pthread.h>
#include <sys/param.h>

enum { POLLS_BETWEEN_LOOKS = 1024, MOST_KEPT = 128 };

/* An alarm may be for a call that is over, that has not begun, or that another track runs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gpucoll_alarm_t kept[MOST_KEPT];
static uint64_t count;

void gpucoll_alarm_write(const gpucoll_op_t *op, uint64_t name, gpucoll_alarm_t *alarm)
{
    *alarm = (gpucoll_alarm_t){.name = name, .status = op->result->status};
    gpucoll_explain_on_rank(op->track->team.roster.rank, op->result->explanation);
    snprintf(alarm->explanation, sizeof alarm->explanation, "%s", gpucoll_explanation());
}

gpucoll_status_t gpucoll_alarm_read(const gpucoll_alarm_t *alarm)
{
    const bool is_known = alarm->status > GPUCOLL_BUSY && alarm->status <= GPUCOLL_ERR_HOST;

    return gpucoll_fail(is_known ? (gpucoll_status_t)alarm->status : GPUCOLL_ERR_NETWORK, "%.*s",
                        GPUCOLL_MESSAGE_BYTES - 1, alarm->explanation);
}

static gpucoll_status_t look(const gpucoll_op_t *op, uint64_t name)
{
    gpucoll_status_t status = GPUCOLL_OK;
    gpucoll_alarm_t alarm;

    if (!op->inside_mpi) {
        return GPUCOLL_OK;
    }
    while (gpucoll_courier_of(op)->take_alarm(gpucoll_messenger_of(op), &alarm, sizeof alarm)) {
        pthread_mutex_lock(&lock);
        kept[count++ % MOST_KEPT] = alarm;
        pthread_mutex_unlock(&lock);
    }
    pthread_mutex_lock(&lock);
    for (uint64_t i = 0; i < MIN(count, MOST_KEPT) && status == GPUCOLL_OK; i++) {
        status = kept[i].name == name ? gpucoll_alarm_read(&kept[i]) : GPUCOLL_OK;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

gpucoll_status_t gpucoll_alarm_check(const gpucoll_op_t *op, uint64_t name, unsigned *polls)
{
    return ++*polls % POLLS_BETWEEN_LOOKS == 0 ? look(op, name) : GPUCOLL_OK;
}

/* A peer that has failed takes its memory away, which then fails our flow. */
void gpucoll_record_failed_flow(gpucoll_op_t *op, uint64_t name, const gpuproxy_flow_t *flow)
{
    if (!gpucoll_op_is_failing(op)) {
        gpucoll_op_record(op, look(op, name));
        gpucoll_op_record(op, gpuproxy_flow_status(flow));
    }
    op->berth->exposed |= gpuproxy_flow_left_credit(flow);
}

gpucoll_status_t gpucoll_nodes_hear_fate(const gpucoll_op_t *op)
{
    return gpucoll_courier_of(op) != NULL ? look(op, op->track->fate->name) : GPUCOLL_OK;
}

void gpucoll_alarm_tell_fate(const gpucoll_op_t *op, int rank)
{
    const gpucoll_fate_t *fate = op->track->fate;
    const gpucoll_courier_t *courier = gpucoll_courier_of(op);
    gpucoll_letter_t letter;

    if ((fate->check == NULL || fate->check(fate->owner) == GPUCOLL_OK) &&
        courier->send(gpucoll_messenger_of(op), GPUCOLL_MAIL_ALARM, rank, &fate->alarm,
                      sizeof fate->alarm, &letter) == GPUCOLL_OK) {
        courier->withdraw(&letter);
    }
}

/* Each rank tells those at the distances of an agreement, and they pass it on. */
void gpucoll_nodes_announce(const gpucoll_op_t *op)
{
    const gpucoll_roster_t *roster = &op->track->team.roster;

    for (int leg = 0; leg < GPUCOLL_LEGS; leg++) {
        if (op->track->nodes->within[leg].track != NULL) {
            gpucoll_track_tell_board(op->track->nodes->within[leg].track);
        }
    }
    if (!op->inside_mpi || roster->courier == NULL ||
        atomic_exchange(&op->track->fate->announced, true)) {
        return;
    }
    for (int distance = 1; distance < roster->size; distance *= 2) {
        gpucoll_alarm_tell_fate(op, (roster->rank + distance) % roster->size);
    }
}

/*
 * Parcels at their target. Several are fetched and on the stream at once, but they begin in the
 * order of their letters, so a signal is raised only when all before it is in memory.
 */
#include "opal/mca/common/gpucoll/rma/parcel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POLLS_BETWEEN_CHECKS = 1024 };

typedef enum stage { WAITING, FETCHING, RUNNING, RETURNING } stage_t;

typedef struct job {
    TAILQ_ENTRY(job) link;
    gpucoll_window_t *window;
    stage_t stage;
    unsigned slot_bit; /* 0 while it has no slot */
    gpucoll_slot_t slot;
    const gpuproxy_memory_t *depot;
    gpuproxy_operation_t operations[2];
    const gpuproxy_operation_t *awaited;
    uint64_t mark;
    unsigned polls;
    bool is_spoilt; /* it has failed, or an earlier one from its origin */
    gpucoll_status_t failure;
    char explanation[GPUCOLL_MESSAGE_BYTES];
    gpucoll_rma_letter_t letter;
} job_t;

static TAILQ_HEAD(, job) jobs = TAILQ_HEAD_INITIALIZER(jobs);
static unsigned slots_in_use;

static gpucoll_status_t malformed(void)
{
    return gpucoll_fail(GPUCOLL_ERR_NETWORK, "a parcel is malformed");
}

static void note(job_t *job, gpucoll_status_t status)
{
    if (job->failure == GPUCOLL_OK && status != GPUCOLL_OK) {
        job->failure = status;
        snprintf(job->explanation, sizeof job->explanation, "%s", gpucoll_explanation());
    }
}

void gpucoll_inbox_hear(gpucoll_window_t *window, const gpucoll_rma_letter_t *letter, size_t bytes)
{
    const gpucoll_rma_heading_t *heading = &letter->heading;
    job_t *job = gpucoll_vital_calloc(1, sizeof *job);

    job->window = window;
    memcpy(&job->letter, letter, sizeof *heading + bytes);
    if (heading->slot >= GPUCOLL_OUTGOING_SLOTS ||
        (uint64_t)heading->request_bytes + heading->answer_bytes > GPUCOLL_SLOT_BYTES ||
        (heading->request_bytes == 0 && heading->answer_bytes > 0) ||
        bytes != gpucoll_key_bytes(heading) + gpucoll_enclosed_request_bytes(heading)) {
        note(job, malformed());
    }
    window->jobs++;
    TAILQ_INSERT_TAIL(&jobs, job, link);
}

/* Copies between the same bytes of our slot and the origin's. */
static gpucoll_status_t exchange(job_t *job, gpuproxy_verb_t verb, uint64_t start, uint64_t bytes)
{
    const gpucoll_rma_heading_t *heading = &job->letter.heading;
    gpucoll_window_peer_t *peer = &job->window->peers[heading->sender];
    const uint64_t offset = heading->slot * (uint64_t)GPUCOLL_SLOT_BYTES + start;
    char *ours = job->slot.memory + start;
    gpuproxy_operation_t *operations = job->operations;
    gpuproxy_key_t key;

    memcpy(&key, job->letter.body, sizeof key);
    if (peer->near) {
        if (peer->near_depot.memory == NULL) {
            GPUCOLL_TRY(gpucoll_segment_attach(&peer->near_depot, peer->card.process, key.address));
        }
        if (offset + bytes > peer->near_depot.bytes) {
            return malformed();
        }
        char *theirs = (char *)peer->near_depot.memory + offset;

        memcpy(verb == GPUPROXY_GET ? ours : theirs, verb == GPUPROXY_GET ? theirs : ours, bytes);
        return GPUCOLL_OK;
    }
    operations[0] = (gpuproxy_operation_t){.next = verb == GPUPROXY_PUT ? &operations[1] : NULL,
                                           .verb = verb,
                                           .memory = job->depot,
                                           .local = (uint64_t)ours,
                                           .offset = offset,
                                           .bytes = bytes};
    operations[1] = (gpuproxy_operation_t){.verb = GPUPROXY_FLUSH};
    GPUCOLL_TRY(
        gpucoll_link_post(job->window, heading->sender, &key, &peer->remote_depot, operations));
    job->awaited = &operations[verb == GPUPROXY_PUT];
    return GPUCOLL_OK;
}

static gpucoll_status_t await_exchange(job_t *job)
{
    const gpucoll_status_t status =
        job->awaited != NULL
            ? gpucoll_link_status(job->window, job->letter.heading.sender, job->awaited)
            : GPUCOLL_OK;

    job->awaited = status == GPUCOLL_BUSY ? job->awaited : NULL;
    return status;
}

static gpucoll_status_t fetch(job_t *job)
{
    const gpucoll_rma_heading_t *heading = &job->letter.heading;

    if (heading->request_bytes == 0 || job->failure != GPUCOLL_OK) {
        return GPUCOLL_OK;
    }
    if (job->slot_bit == 0) {
        const unsigned index = (unsigned)__builtin_ctz(~slots_in_use);

        if (index == GPUCOLL_INCOMING_SLOTS) {
            return GPUCOLL_BUSY;
        }
        GPUCOLL_TRY(
            gpucoll_depot_slot(GPUCOLL_OUTGOING_SLOTS + index, job->window->context, &job->slot));
        job->slot_bit = 1U << index;
        slots_in_use |= job->slot_bit;
    }
    if (gpucoll_key_bytes(heading) > 0 && !job->window->peers[heading->sender].near) {
        GPUCOLL_TRY(gpucoll_depot_memory(&job->depot));
    }
    if (gpucoll_enclosed_request_bytes(heading) == 0) {
        return exchange(job, GPUPROXY_GET, 0, heading->request_bytes);
    }
    memcpy(job->slot.memory, job->letter.body + gpucoll_key_bytes(heading), heading->request_bytes);
    return GPUCOLL_OK;
}

/* A bool that holds anything else may read as true in one place and as false in the next. */
static bool is_boolean(const bool *flag)
{
    return *(const unsigned char *)flag <= 1;
}

static bool is_well_formed(const gpucoll_command_t *command)
{
    const gpucoll_rma_action_t *action = &command->action;
    const gpucoll_area_t whole = {.start = command->span.address, .bytes = command->span.bytes};
    const bool is_one_element = command->bytes == action->element_bytes;
    int64_t reach;

    if (!is_boolean(&action->brings) || !is_boolean(&action->fetches) ||
        !is_boolean(&action->split) || command->bytes - 1 >= GPUCOLL_SLOT_BYTES ||
        command->rows - 1 >= GPUCOLL_SLOT_BYTES ||
        __builtin_mul_overflow(command->target.pitch, 2 * (int64_t)(command->rows - 1), &reach) ||
        !gpucoll_area_holds(&whole,
                            gpucoll_rows_span(command->target, command->bytes, command->rows))) {
        return false;
    }
    if (action->verb == GPUCOLL_COPY) {
        return !action->split;
    }
    return action->element_bytes > 0 && command->bytes % action->element_bytes == 0 &&
           action->element_extent >= action->element_bytes &&
           action->element_extent < 2 * action->element_bytes &&
           (action->element_extent == action->element_bytes || is_one_element) &&
           (!action->split || command->bytes == GPUCOLL_SPLIT_BYTES) &&
           (action->verb == GPUCOLL_ATOMIC_COPY ||
            (action->brings && action->verb == GPUCOLL_COMBINE) ||
            (action->brings && action->verb == GPUCOLL_SWAP_IF_EQUAL && is_one_element &&
             command->rows == 1 && command->bytes <= sizeof action->expected));
}

static gpucoll_status_t only_patch(const void *patch, gpucoll_patch_visitor_t visit, void *act)
{
    return visit(act, patch);
}

static gpucoll_status_t obey(const job_t *job, const gpucoll_command_t *command, uint64_t answer)
{
    gpucoll_window_t *window = job->window;
    const int64_t pitch = (int64_t)command->bytes;
    gpucoll_patch_t patch = {command->bytes,
                             command->rows,
                             {[GPUCOLL_TARGET] = command->target,
                              [GPUCOLL_OPERAND] = {(uint64_t)(command + 1), pitch},
                              [GPUCOLL_FETCHED] = {(uint64_t)job->slot.memory + answer, pitch}}};
    gpucoll_mapping_t mapping;

    GPUCOLL_TRY(gpucoll_own_memory_find(
        window, &(gpucoll_target_t){command->span, only_patch, &patch}, &mapping));
    patch.at[GPUCOLL_TARGET].address += mapping.address - command->span.address;
    gpucoll_act_t act = {
        .action = &command->action,
        .mover = &window->server,
        .residences = {mapping.residence, job->slot.residence, job->slot.residence},
        .passage = &window->server_passage,
        .combine = window->wish.host->combine};

    if (command->action.verb != GPUCOLL_COPY) {
        GPUCOLL_TRY(
            gpucoll_passage_open(window, window->wish.group.rank, &window->server_control, &act));
    }
    return gpucoll_act(&act, only_patch, &patch);
}

/* One command's failure does not stop the others. */
static gpucoll_status_t obey_all(job_t *job)
{
    const gpucoll_rma_heading_t *heading = &job->letter.heading;
    uint64_t answered = 0;

    for (uint64_t request = 0; request < heading->request_bytes;) {
        const gpucoll_command_t *command = (const void *)(job->slot.memory + request);

        request += sizeof *command;
        if (request > heading->request_bytes || !is_well_formed(command)) {
            return malformed();
        }
        request += gpucoll_command_room(command, command->action.brings);
        answered += gpucoll_command_room(command, command->action.fetches);
        if (request > heading->request_bytes || answered > heading->answer_bytes) {
            return malformed();
        }
        note(job, obey(job, command, GPUCOLL_SLOT_BYTES - answered));
    }
    /* The rest of the answer would be whatever the slot held before. */
    return answered == heading->answer_bytes ? GPUCOLL_OK : malformed();
}

static void pass_on_failure(job_t *job)
{
    const gpucoll_rma_heading_t *heading = &job->letter.heading;

    job->is_spoilt |= job->failure != GPUCOLL_OK || heading->follows_failure;
    job->window->peers[heading->sender].incoming_failed |= job->is_spoilt;
}

static void run(job_t *job)
{
    gpucoll_mover_t *server = gpucoll_window_server(job->window);

    note(job, gpucoll_window_abort_status(job->window));
    if (job->failure == GPUCOLL_OK) {
        note(job, obey_all(job));
    }
    note(job, gpucoll_mover_mark(server, &job->mark));
    gpucoll_mover_rest(server);
    /* Jobs run in order, but may conclude in any. */
    job->is_spoilt = job->window->peers[job->letter.heading.sender].incoming_failed;
    pass_on_failure(job);
}

static gpucoll_status_t await_stream(job_t *job)
{
    gpucoll_mover_t *server = &job->window->server;

    if (gpucoll_mover_has_reached(server, job->mark)) {
        return GPUCOLL_OK;
    }
    GPUCOLL_TRY(++job->polls % POLLS_BETWEEN_CHECKS == 0 ? gpucoll_mover_check(server)
                                                         : GPUCOLL_OK);
    return GPUCOLL_BUSY;
}

static void conclude(job_t *job)
{
    const gpucoll_rma_heading_t *heading = &job->letter.heading;

    pass_on_failure(job);
    if (job->is_spoilt) {
        gpucoll_signal_withhold(job->window, heading);
    } else {
        gpucoll_signal_deliver(job->window, heading);
    }
    if (job->failure == GPUCOLL_OK && !gpucoll_answer_is_enclosed(heading)) {
        note(job, exchange(job, GPUPROXY_PUT, GPUCOLL_SLOT_BYTES - heading->answer_bytes,
                           heading->answer_bytes));
    }
}

static void send_receipt(const job_t *job)
{
    const gpucoll_rma_heading_t *heading = &job->letter.heading;
    const gpucoll_rma_heading_t receipt = {
        .kind = GPUCOLL_LETTER_RECEIPT, .slot = heading->slot, .value = job->failure};
    const char *body = job->explanation;
    size_t bytes = strlen(body);

    if (job->failure == GPUCOLL_OK && heading->answer_bytes > 0 &&
        gpucoll_answer_is_enclosed(heading)) {
        bytes = heading->answer_bytes;
        body = job->slot.memory + GPUCOLL_SLOT_BYTES - bytes;
    }
    gpucoll_window_record(job->window,
                          gpucoll_link_send(job->window, heading->sender, receipt, body, bytes));
}

/* Notes a step's failure, and tells whether the job may go on. */
static bool passes(job_t *job, gpucoll_status_t status)
{
    if (status == GPUCOLL_BUSY) {
        return false;
    }
    note(job, status);
    job->stage++;
    return true;
}

/* It never gets ahead of the job before it until that runs. Returns whether it is done. */
static bool advance(job_t *job, stage_t earlier)
{
    if (job->stage == WAITING && earlier > WAITING) {
        passes(job, fetch(job));
    }
    if (job->stage == FETCHING && earlier > FETCHING && passes(job, await_exchange(job))) {
        run(job);
    }
    if (job->stage == RUNNING && passes(job, await_stream(job))) {
        conclude(job);
    }
    return job->stage == RETURNING && passes(job, await_exchange(job));
}

bool gpucoll_inbox_advance(unsigned *pending)
{
    stage_t earlier = RETURNING;
    bool happened = false;

    for (job_t *next, *job = TAILQ_FIRST(&jobs); job != NULL && earlier > WAITING; job = next) {
        const stage_t stage = job->stage;
        const bool is_done = advance(job, earlier);

        next = TAILQ_NEXT(job, link);
        happened |= job->stage != stage;
        earlier = job->stage < earlier ? job->stage : earlier;
        if (is_done) {
            send_receipt(job);
            slots_in_use &= ~job->slot_bit;
            job->window->jobs--;
            TAILQ_REMOVE(&jobs, job, link);
            free(job);
        }
    }
    *pending += !TAILQ_EMPTY(&jobs);
    return happened;
}

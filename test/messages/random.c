/*
 * Random messages against a model of MPI's matching. All ranks know every message of a round. A
 * receive has to get the earliest that it matches of the sender that its status names.
 */
#include "test/messages/messages.h"

#include <pthread.h>
#include <sys/param.h>

enum { MOST_RANKS = 8, FROM_EACH = 7, TAGS = 3, ATTACHED_BYTES = 64 << 20 };

typedef struct message {
    int tag;
    int unit_bytes;
    int units;
    uint64_t seed;
    bool is_matched;
} message_t;

/* Elements of a drawn type, in a buffer of a drawn kind. */
typedef struct operand {
    buffer_t buffer;
    MPI_Aint origin; /* from the buffer's start */
    MPI_Datatype type;
    int count;
    int bytes;
    char *image; /* of the buffer */
    MPI_Request request;
    bool is_persistent;
    const message_t *message; /* that a receive has to get */
    int source;
} operand_t;

typedef struct round {
    MPI_Comm comm;
    uint64_t random;
    int peers;
    int unit_bytes;
    message_t incoming[MOST_RANKS][FROM_EACH];
    operand_t sends[MOST_RANKS * FROM_EACH];
    operand_t receives[MOST_RANKS * FROM_EACH];
    int send_count;
    int receive_count;
} round_t;

static message_t message_of(uint64_t seed, int unit_bytes, int from, int to, int index)
{
    static const int most_bytes[] = {16, 130, 130, 4000, 20000, 200000};
    uint64_t random = seed + (uint64_t)(((from * MOST_RANKS) + to) * FROM_EACH + index) * 7919;
    const int tag = draw_below(&random, TAGS);
    const int way = draw_below(&random, 60);
    int bytes = draw_below(&random, most_bytes[way % COUNT(most_bytes)]);

    if (way < 8) {
        bytes = NOTICE_BYTES;
    } else if (way == 8) {
        bytes = (2 << 20) + draw_below(&random, 1 << 20);
    }
    return (message_t){tag, unit_bytes, bytes / unit_bytes, draw(&random), false};
}

static int length_of(const message_t *message)
{
    return message->units * message->unit_bytes;
}

/* Some begin as gpucoll's own notices do. */
static void *data_of(const message_t *message)
{
    uint64_t *data = bytes_draw(message->seed, (size_t)length_of(message));

    data[0] = message->seed % 2 == 0 ? UINT64_C(0xd3a17c0119b5e64f) : data[0];
    return data;
}

static void *address_of(const operand_t *operand)
{
    return operand->buffer.data + operand->origin;
}

/* Puts the message into the image, over the first of the data that is there. */
static void lay_out(const operand_t *operand, const message_t *message)
{
    char *packed = malloc((size_t)operand->bytes + 1);
    char *image = operand->image + operand->origin;
    void *data = data_of(message);

    MPI_Pack(image, operand->count, operand->type, packed, operand->bytes, &(int){0}, WORLD);
    memcpy(packed, data, (size_t)length_of(message));
    MPI_Unpack(packed, operand->bytes, &(int){0}, image, operand->count, operand->type, WORLD);
    free(data);
    free(packed);
}

/* It has exactly so many units, or at least. */
static void create_operand(round_t *round, operand_t *operand, int units, bool is_exact)
{
    MPI_Datatype unit = round->unit_bytes == 1   ? MPI_CHAR
                        : round->unit_bytes == 4 ? MPI_INT
                                                 : MPI_DOUBLE;
    const bool is_plain = units > 50000 || draw_below(&round->random, 2) == 0;
    int width = is_plain ? 1 : 1 + draw_below(&round->random, 40);
    MPI_Aint lower, extent, true_lower, true_extent;

    while (is_exact && units % width != 0) {
        width--;
    }
    *operand = (operand_t){.type = is_plain ? unit : type_draw(&round->random, unit, width),
                           .count = howmany(units, width)};
    operand->bytes = operand->count * width * round->unit_bytes;
    MPI_Type_get_extent(operand->type, &lower, &extent);
    MPI_Type_get_true_extent(operand->type, &true_lower, &true_extent);
    const size_t span = (size_t)(true_extent + MAX(operand->count - 1, 0) * extent);

    operand->origin = -true_lower;
    operand->buffer = buffer_create((kind_t)draw_below(&round->random, KINDS), span,
                                    (size_t)round->unit_bytes * draw_below(&round->random, 3));
    operand->image = bytes_draw(draw(&round->random), span);
}

static void destroy_operand(operand_t *operand)
{
    if (operand->is_persistent) {
        MPI_Request_free(&operand->request);
    }
    buffer_expect(&operand->buffer, operand->image);
    buffer_destroy(&operand->buffer);
    type_release(operand->type);
    free(operand->image);
}

static void post_send(round_t *round, const message_t *message, int to)
{
    typedef int send_t(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
    static send_t *const ways[] = {MPI_Isend,     MPI_Isend,      MPI_Issend,    MPI_Ibsend,
                                   MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init};
    operand_t *send = &round->sends[round->send_count++];
    const int way = draw_below(&round->random, COUNT(ways));

    create_operand(round, send, message->units, true);
    lay_out(send, message);
    buffer_write(&send->buffer, send->image);
    ways[way](address_of(send), send->count, send->type, to, message->tag, round->comm,
              &send->request);
    send->is_persistent = way >= 4;
    if (send->is_persistent) {
        MPI_Start(&send->request);
    }
}

static message_t *earliest(round_t *round, int source, int tag)
{
    for (message_t *message = round->incoming[source];
         message < round->incoming[source] + FROM_EACH; message++) {
        if (!message->is_matched && (tag == MPI_ANY_TAG || tag == message->tag)) {
            return message;
        }
    }
    return NULL;
}

static void expect_status(const MPI_Status *status, int source, const message_t *message)
{
    CHECK(message != NULL && status->MPI_SOURCE == source && status->MPI_TAG == message->tag);
    CHECK(bytes_in(status) == length_of(message));
}

static operand_t *create_receive(round_t *round, int source, int tag)
{
    operand_t *receive = &round->receives[round->receive_count++];
    int units = 0;

    for (int peer = 0; peer < round->peers; peer++) {
        const message_t *message = earliest(round, peer, tag);

        if (message != NULL && (source == MPI_ANY_SOURCE || source == peer)) {
            units = MAX(units, message->units);
        }
    }
    units += draw_below(&round->random, 2) * draw_below(&round->random, 100);
    create_operand(round, receive, units, false);
    buffer_write(&receive->buffer, receive->image);
    receive->request = MPI_REQUEST_NULL;
    return receive;
}

static void match(round_t *round, operand_t *receive, int source, int tag)
{
    message_t *message = earliest(round, source, tag);

    CHECK(message != NULL);
    message->is_matched = true;
    receive->message = message;
    receive->source = source;
    lay_out(receive, message);
}

/* Of a message that is still to come. */
static void draw_envelope(round_t *round, int *source, int *tag)
{
    do {
        *source = draw_below(&round->random, round->peers);
        *tag = draw_below(&round->random, TAGS + 1);
        *tag = *tag == TAGS ? MPI_ANY_TAG : *tag;
    } while (earliest(round, *source, *tag) == NULL);
}

static void post_receive(round_t *round, int source, int tag)
{
    operand_t *receive = create_receive(round, source, tag);

    match(round, receive, source, tag);
    receive->is_persistent = draw_below(&round->random, 3) == 0;
    (receive->is_persistent ? MPI_Recv_init : MPI_Irecv)(address_of(receive), receive->count,
                                                         receive->type, source, tag, round->comm,
                                                         &receive->request);
    if (receive->is_persistent) {
        MPI_Start(&receive->request);
    }
}

static void probe(round_t *round, int source, int tag)
{
    MPI_Status status;
    int found = draw_below(&round->random, 2);

    if (found) {
        MPI_Probe(source, tag, round->comm, &status);
    }
    while (!found) {
        MPI_Iprobe(source, tag, round->comm, &found, &status);
    }
    source = source == MPI_ANY_SOURCE ? status.MPI_SOURCE : source;
    expect_status(&status, source, earliest(round, source, tag));
}

static void receive_matched(round_t *round, int source, int tag)
{
    MPI_Message handle;
    MPI_Status status;
    int found = draw_below(&round->random, 2);

    if (found) {
        MPI_Mprobe(source, tag, round->comm, &handle, &status);
    }
    while (!found) {
        MPI_Improbe(source, tag, round->comm, &found, &handle, &status);
    }
    operand_t *receive = create_receive(round, status.MPI_SOURCE, tag);

    match(round, receive, source == MPI_ANY_SOURCE ? status.MPI_SOURCE : source, tag);
    expect_status(&status, receive->source, receive->message);
    handle = MPI_Message_f2c(MPI_Message_c2f(handle));
    if (draw_below(&round->random, 2) == 0) {
        MPI_Imrecv(address_of(receive), receive->count, receive->type, &handle, &receive->request);
    } else {
        MPI_Mrecv(address_of(receive), receive->count, receive->type, &handle, &status);
        expect_status(&status, receive->source, receive->message);
    }
    CHECK(handle == MPI_MESSAGE_NULL);
}

static void receive_at_once(round_t *round, int source, int tag)
{
    operand_t *receive = create_receive(round, source, tag);
    MPI_Status status;

    MPI_Recv(address_of(receive), receive->count, receive->type, source, tag, round->comm, &status);
    match(round, receive, source == MPI_ANY_SOURCE ? status.MPI_SOURCE : source, tag);
    expect_status(&status, receive->source, receive->message);
    buffer_expect(&receive->buffer, receive->image);
}

/* Nothing blocks until all of this rank's sends are posted. */
static void take_step(round_t *round, bool may_block)
{
    void (*const steps[])(round_t *, int, int) = {post_receive, probe, receive_matched,
                                                  receive_at_once};
    const int step = may_block ? draw_below(&round->random, COUNT(steps)) : 0;
    int source, tag;

    draw_envelope(round, &source, &tag);
    steps[step](round, step > 0 && draw_below(&round->random, 2) ? MPI_ANY_SOURCE : source, tag);
}

static void finish(round_t *round)
{
    for (operand_t *receive = round->receives; receive < round->receives + round->receive_count;
         receive++) {
        const bool is_pending = receive->request != MPI_REQUEST_NULL;
        MPI_Status status;

        MPI_Wait(&receive->request, &status);
        if (is_pending) {
            expect_status(&status, receive->source, receive->message);
        }
        destroy_operand(receive);
    }
    for (operand_t *send = round->sends; send < round->sends + round->send_count; send++) {
        MPI_Wait(&send->request, MPI_STATUS_IGNORE);
        destroy_operand(send);
    }
    MPI_Barrier(round->comm);
}

static void run_round(MPI_Comm comm, uint64_t seed)
{
    round_t *round = calloc(1, sizeof *round);
    int own, is_inter;

    MPI_Comm_rank(comm, &own);
    MPI_Comm_test_inter(comm, &is_inter);
    (is_inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &round->peers);
    round->comm = comm;
    round->random = seed * MOST_RANKS + (uint64_t)rank;
    round->unit_bytes = (const int[]){1, 4, 1, 8}[seed % 4];
    seed = draw(&seed);
    for (int i = 0; i < round->peers * FROM_EACH; i++) {
        round->incoming[i / FROM_EACH][i % FROM_EACH] =
            message_of(seed, round->unit_bytes, i / FROM_EACH, own, i % FROM_EACH);
    }
    for (int i = 0; i < round->peers * FROM_EACH; i++) {
        const int to = i % round->peers;
        const message_t message = message_of(seed, round->unit_bytes, own, to, i / round->peers);

        if (draw_below(&round->random, 3) == 0) {
            take_step(round, false);
        }
        post_send(round, &message, to);
    }
    while (round->receive_count < round->peers * FROM_EACH) {
        take_step(round, true);
    }
    finish(round);
    free(round);
}

static void run_rounds(MPI_Comm comm, uint64_t first, int rounds)
{
    for (int i = 0; i < rounds; i++) {
        run_round(comm, seed_of_the_case() * 1000 + first + (uint64_t)i);
    }
}

static void detach(void)
{
    void *attached;

    MPI_Buffer_detach(&attached, &(int){0});
    free(attached);
}

TEST(random_messages, WITH_GPU)
{
    MPI_Comm half, between;

    MPI_Buffer_attach(malloc(ATTACHED_BYTES), ATTACHED_BYTES);
    run_rounds(WORLD, 0, 4);
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, size - 1 - (size - rank) % 2, 99, &between);
    run_rounds(between, 100, 2);
    MPI_Comm_free(&between);
    MPI_Comm_free(&half);
    detach();
}

static void *run_thread(void *comm)
{
    CUDA(cuCtxSetCurrent(context));
    run_rounds(*(MPI_Comm *)comm, 200 + 10 * (uint64_t)MPI_Comm_c2f(*(MPI_Comm *)comm), 2);
    return NULL;
}

TEST(random_messages_on_threads, WITH_THREADS)
{
    enum { THREADS = 3 };
    pthread_t threads[THREADS];
    MPI_Comm comms[THREADS];

    MPI_Buffer_attach(malloc(ATTACHED_BYTES), ATTACHED_BYTES);
    for (int i = 0; i < THREADS; i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_create(&threads[i], NULL, run_thread, &comms[i]);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        MPI_Comm_free(&comms[i]);
    }
    detach();
}

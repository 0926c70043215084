/* Each verb and what it promises. Both ranks do the same, so data flows both ways at once. */
#include "test/transport/pair.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

static gpuproxy_endpoint_t *endpoint;

static void run(void (*body)(void))
{
    pair_open(NULL);
    endpoint = connect_to(&peers_address);
    body();
    meet();
    module->disconnect(endpoint);
    pair_close();
}

static bool is_zero(const area_t *area, size_t offset)
{
    char byte;

    area_read(area, offset, &byte, 1);
    return byte == 0;
}

/* Three regions, each at another alignment: the source, the put's target and the get's. */
static void move_one_length(size_t bytes)
{
    const size_t put_at = bytes + 2;
    const size_t get_at = 2 * bytes + 5;
    area_t area = area_create(endpoint, get_at + bytes);
    gpuproxy_operation_t put = transfer(GPUPROXY_PUT, &area, 0, put_at, bytes);
    gpuproxy_operation_t get = transfer(GPUPROXY_GET, &area, get_at, 0, bytes);
    gpuproxy_operation_t flush = FLUSH;

    area_fill(&area, 0, bytes, rank);
    meet();
    perform(endpoint, &get, 1);
    CHECK(area_holds(&area, get_at, bytes, 1 - rank));
    meet();
    perform(endpoint, &put, 1);
    area_fill(&area, 0, bytes, 99);
    perform(endpoint, &flush, 1);
    meet();
    CHECK(area_holds(&area, put_at, bytes, 1 - rank));
    CHECK(is_zero(&area, put_at - 1) && is_zero(&area, put_at + bytes) &&
          is_zero(&area, get_at - 1));
    area_destroy(&area);
}

static void move_every_length(void)
{
    static const size_t lengths[] = {1, 7, 8, 129, 1024, 4097, 65536, 300001};
    const uint64_t completions = port->completions;

    for (int i = 0; i < COUNT(lengths); i++) {
        move_one_length(lengths[i]);
    }
    CHECK(port->completions > completions && heard_count() == 0);
}

TEST(puts_and_gets, WITH_GPU)
{
    run(move_every_length);
}

/* Longer than soft-RoCE's longest request. */
static void move_much(void)
{
    enum { BYTES = (8 << 20) + 4099 };
    area_t area = area_create(endpoint, BYTES);
    gpuproxy_operation_t put = transfer(GPUPROXY_PUT_NOTICE, &area, 0, 0, BYTES);
    gpuproxy_operation_t get = transfer(GPUPROXY_GET, &area, 0, 0, BYTES);

    if (rank == 0) {
        area_fill(&area, 0, BYTES, 1);
        perform(endpoint, &put, 1);
    } else {
        WAIT(heard_count() > 0);
        CHECK(area_holds(&area, 0, BYTES, 1));
        area_fill(&area, 0, BYTES, 2);
    }
    meet();
    if (rank == 0) {
        perform(endpoint, &get, 1);
        CHECK(area_holds(&area, 0, BYTES, 2));
    }
    area_destroy(&area);
    CHECK(heard_count() == rank);
}

TEST(long_transfers, WITH_GPU)
{
    run(move_much);
}

enum { BLOCKS = 24, BLOCK_BYTES = 20000, FAR = BLOCKS * BLOCK_BYTES };

/* Long and short in turn, so that a later one could overtake. */
static size_t length_of(int block)
{
    return block % 2 == 0 ? BLOCK_BYTES : 1 + block;
}

static area_t create_blocks(void)
{
    const area_t area = area_create(endpoint, 2 * FAR);

    for (int i = 0; i < BLOCKS; i++) {
        area_fill(&area, i * BLOCK_BYTES, length_of(i), 2 * i + rank);
    }
    return area;
}

static gpuproxy_operation_t put_block(gpuproxy_verb_t verb, const area_t *area, int block)
{
    return transfer(verb, area, block * BLOCK_BYTES, FAR + block * BLOCK_BYTES, length_of(block));
}

static bool has_block(const area_t *area, int block)
{
    return area_holds(area, FAR + block * BLOCK_BYTES, length_of(block), 2 * block + 1 - rank);
}

static void announce_blocks(void)
{
    area_t area = create_blocks();
    gpuproxy_operation_t batch[BLOCKS];
    const int before = heard_count();
    bool announced[BLOCKS] = {false};

    for (int i = 0; i < BLOCKS; i++) {
        batch[i] = put_block(GPUPROXY_PUT_NOTICE, &area, i);
        batch[i].value = UINT32_MAX - i;
    }
    meet();
    OK(post(endpoint, batch, BLOCKS));
    for (int i = before; i < before + BLOCKS; i++) {
        WAIT(heard_count() > i);
        const uint32_t block = UINT32_MAX - heard_number(i, GPUPROXY_TOPIC_NOTICE);

        CHECK(block < BLOCKS && !announced[block] && has_block(&area, (int)block));
        announced[block] = true;
    }
    await_success(endpoint, batch, BLOCKS);
    area_destroy(&area);
    CHECK(heard_count() == before + BLOCKS);
}

TEST(notices_follow_their_bytes, WITH_GPU)
{
    run(announce_blocks);
}

static uint64_t word_at(const area_t *area, size_t offset)
{
    uint64_t word;

    if (area->buffer.kind >= PINNED) {
        /* A transport's own thread may be storing it. */
        return atomic_load((_Atomic(uint64_t) *)(area->buffer.data + offset));
    }
    area_read(area, offset, &word, sizeof word);
    return word;
}

/* Each block is followed by two signals. A count is in both halves, to show all 64 bits. */
static void signal_blocks_in(kind_t cells_kind)
{
    const uint64_t both_halves = 0x100000001;
    area_t area = create_blocks();
    const kind_t blocks_kind = area_kind;
    gpuproxy_operation_t batch[BLOCKS][3];

    area_kind = cells_kind;
    area_t cells = area_create(endpoint, 16);

    area_kind = blocks_kind;
    for (int i = 0; i < BLOCKS; i++) {
        batch[i][0] = put_block(GPUPROXY_PUT, &area, i);
        batch[i][1] = signal_at(&cells, 0, (i + 1) * both_halves);
        batch[i][2] = signal_at(&cells, 8, i + 1);
    }
    OK(post(endpoint, batch[0], 3 * BLOCKS));
    for (uint64_t seen = 0; seen < BLOCKS;) {
        WAIT((uint32_t)word_at(&cells, 0) > seen);
        const uint64_t second = word_at(&cells, 8);
        const uint32_t first = (uint32_t)word_at(&cells, 0);

        CHECK(second <= first && first <= BLOCKS);
        for (; seen < first; seen++) {
            CHECK(has_block(&area, (int)seen));
        }
    }
    WAIT(word_at(&cells, 8) == BLOCKS);
    CHECK(word_at(&cells, 0) == BLOCKS * both_halves);
    await_success(endpoint, batch[0], 3 * BLOCKS);
    area_destroy(&cells);
    area_destroy(&area);
}

static void signal_blocks(void)
{
    signal_blocks_in(area_kind);
}

TEST(signals_follow_puts, WITH_GPU)
{
    run(signal_blocks);
}

/* The target starts late, and looks as soon as it hears that the flush alone is complete. */
static void flush_blocks(void)
{
    area_t area = create_blocks();
    gpuproxy_operation_t batch[BLOCKS + 1];
    gpuproxy_operation_t flush = FLUSH;

    perform(endpoint, &flush, 1);
    for (int i = 0; i < BLOCKS; i++) {
        batch[i] = put_block(GPUPROXY_PUT, &area, i);
    }
    batch[BLOCKS] = signal_at(&area, 2 * FAR - 8, 77);
    meet();
    sleep_ms(rank * 30);
    OK(post(endpoint, batch, COUNT(batch)));
    perform(endpoint, &flush, 1);
    meet();
    CHECK(word_at(&area, 2 * FAR - 8) == 77);
    for (int i = BLOCKS - 1; i >= 0; i--) {
        CHECK(has_block(&area, i));
    }
    await_success(endpoint, batch, COUNT(batch));
    area_destroy(&area);
}

TEST(flush_waits_for_landing, WITH_GPU)
{
    run(flush_blocks);
}

static gpuproxy_topic_t topic_of(int index)
{
    return index % 3 == 0 ? GPUPROXY_TOPIC_WINDOWS : GPUPROXY_TOPIC_FLOWS;
}

/* One of every length, and more than any receive queue holds while its rank sleeps. */
static void send_every_length(void)
{
    enum { MESSAGES = GPUPROXY_MESSAGE_BYTES + 1 };
    static unsigned char payloads[MESSAGES][GPUPROXY_MESSAGE_BYTES + 1];
    static gpuproxy_operation_t batch[MESSAGES];
    unsigned char expected[GPUPROXY_MESSAGE_BYTES];

    for (int i = 0; i < MESSAGES; i++) {
        const size_t bytes = i * 37 % MESSAGES;

        fill_bytes(payloads[i], bytes, 2 * i + rank);
        batch[i] = message_of(topic_of(i), payloads[i], bytes);
    }
    perform(endpoint, batch, 1);
    meet();
    sleep_ms(rank * 200);
    for (int i = 1; i < MESSAGES; i += 64) {
        OK(post(endpoint, &batch[i], 64));
    }
    for (int i = 0; i < MESSAGES; i++) {
        await_success(endpoint, &batch[i], 1);
        memset(payloads[i], 0, sizeof payloads[i]);
    }
    WAIT(heard_count() == MESSAGES);
    for (int i = 0; i < MESSAGES; i++) {
        CHECK(heard(i)->topic == topic_of(i) && heard(i)->bytes == batch[i].bytes);
        fill_bytes(expected, batch[i].bytes, 2 * i + 1 - rank);
        CHECK(memcmp(heard(i)->payload, expected, batch[i].bytes) == 0);
    }
}

TEST(messages_keep_their_order, WITH_GPU)
{
    run(send_every_length);
}

/* Operation i has word i of the source, and word i of the target to itself. */
static void post_one_long_batch(void)
{
    enum { OPERATIONS = 3000, BYTES = 8 * OPERATIONS };
    static gpuproxy_operation_t batch[OPERATIONS + 1];
    static uint64_t peers_words[OPERATIONS];
    static uint64_t found[3][OPERATIONS];
    static uint32_t numbers[OPERATIONS];
    area_t area = area_create(endpoint, 3 * BYTES);
    uint64_t seed = seed_of_the_case();
    int to_hear = 0;

    area_fill(&area, 0, BYTES, rank);
    fill_bytes(peers_words, BYTES, 1 - rank);
    for (int i = 0; i < OPERATIONS; i++) {
        const gpuproxy_verb_t verb = draw_below(&seed, GPUPROXY_SEND + 1);

        numbers[i] = i;
        batch[i] = verb == GPUPROXY_SEND  ? message_of(GPUPROXY_TOPIC_FLOWS, &numbers[i], 4)
                   : verb == GPUPROXY_GET ? transfer(verb, &area, 2 * BYTES + 8 * i, 8 * i, 8)
                                          : transfer(verb, &area, 8 * i, BYTES + 8 * i, 8);
        batch[i].value = verb == GPUPROXY_SEND ? batch[i].value : (uint64_t)i + 1;
        to_hear += verb == GPUPROXY_SEND || verb == GPUPROXY_PUT_NOTICE;
    }
    batch[OPERATIONS] = FLUSH;
    meet();
    perform(endpoint, batch, COUNT(batch));
    meet();
    WAIT(heard_count() == to_hear);
    area_read(&area, 0, found, sizeof found);
    for (int i = 0; i < OPERATIONS; i++) {
        const gpuproxy_verb_t verb = batch[i].verb;
        const bool is_put = verb == GPUPROXY_PUT || verb == GPUPROXY_PUT_NOTICE;

        CHECK(found[1][i] == (is_put ? peers_words[i] : verb == GPUPROXY_SIGNAL ? i + 1U : 0));
        CHECK(found[2][i] == (verb == GPUPROXY_GET ? peers_words[i] : 0));
    }
    for (int i = 0, next = 0; i < to_hear; i++) {
        if (heard(i)->topic == GPUPROXY_TOPIC_FLOWS) {
            while (batch[next].verb != GPUPROXY_SEND) {
                next++;
            }
            CHECK(heard_number(i, GPUPROXY_TOPIC_FLOWS) == (uint32_t)next++);
        }
    }
    area_destroy(&area);
}

TEST(long_mixed_batch, WITH_GPU)
{
    run(post_one_long_batch);
}

enum { WORDS = 1000, ROUNDS = 100 };

static void put_rounds(const area_t *area)
{
    for (int round = 1; round <= ROUNDS; round++) {
        gpuproxy_operation_t put = transfer(GPUPROXY_PUT, area, 0, 0, 8 * WORDS);

        memset(area->buffer.data, round, 8 * WORDS);
        perform(endpoint, &put, 1);
    }
}

static bool has_last_round(const area_t *area)
{
    const uint64_t every_byte = 0x0101010101010101;
    int finished = 0;

    for (int i = 0; i < WORDS; i++) {
        const uint64_t word = ((volatile uint64_t *)area->buffer.data)[i];

        CHECK(word == (word & 0xff) * every_byte);
        finished += word == ROUNDS * every_byte;
    }
    return finished == WORDS;
}

static void land_unattended(void)
{
    area_t area = area_create(endpoint, 8 * WORDS);
    gpuproxy_operation_t flush = FLUSH;

    perform(endpoint, &flush, 1);
    meet();
    if (port->lands_whole_words && area_kind == HOST) {
        if (rank == 0) {
            put_rounds(&area);
        } else {
            WAIT_WITH(sched_yield(), has_last_round(&area));
            puts("whole words landed unattended");
        }
    }
    area_destroy(&area);
}

TEST(whole_words_land_as_promised, WITH_GPU)
{
    run(land_unattended);
}

static void use_gpu_memory(void)
{
    const buffer_t buffer = buffer_create(DEVICE, 5000, 1);
    const kind_t usual_kind = area_kind;
    gpuproxy_memory_t *memory;
    const bool taken = register_buffer(&buffer, &memory) == GPUCOLL_OK;

    printf("GPU memory: %s\n", taken ? "taken" : gpucoll_explanation());
    CHECK(!taken || port->takes_gpu_memory);
    if (taken) {
        module->deregister_memory(port, memory);
        area_kind = VMM;
        move_one_length(70001);
        area_kind = DEVICE;
        move_one_length(4097);
        announce_blocks();
        signal_blocks_in(usual_kind);
        area_kind = usual_kind;
        signal_blocks_in(DEVICE);
    }
    buffer_destroy(&buffer);
}

TEST(gpu_memory_where_it_is_taken, WITH_GPU)
{
    run(use_gpu_memory);
}

static void land_in_gpu_memory(void)
{
    const kind_t usual_kind = area_kind;

    CHECK(port->takes_gpu_memory);
    area_kind = DEVICE;
    signal_blocks_in(usual_kind);
    flush_blocks();
    move_one_length(70001);
    area_kind = usual_kind;
}

TEST(signals_and_flushes_follow_puts_to_a_gpu, WITH_GPU)
{
    run(land_in_gpu_memory);
}

static atomic_bool keep_registering;

static void *register_again_and_again(void *its_context)
{
    CUDA(cuCtxSetCurrent(context));
    const buffer_t buffer = buffer_create(area_kind, 10000, 0);

    do {
        gpuproxy_memory_t *memory;

        OK(module->register_memory(port, (uint64_t)buffer.data, buffer.bytes, its_context,
                                   &memory));
        module->deregister_memory(port, memory);
        sleep_ms(1);
    } while (keep_registering);
    buffer_destroy(&buffer);
    return NULL;
}

static void register_meanwhile(void)
{
    pthread_t thread;

    keep_registering = true;
    CHECK(pthread_create(&thread, NULL, register_again_and_again,
                         area_kind == HOST ? NULL : gpu_context()) == 0);
    announce_blocks();
    check_port_works();
    keep_registering = false;
    pthread_join(thread, NULL);
}

TEST(registering_runs_beside_transfers, WITH_GPU)
{
    run(register_meanwhile);
}

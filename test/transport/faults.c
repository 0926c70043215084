/* Bad input and failing peers. Every address here is that of a port which the test opened. */
#include "test/transport/pair.h"

#include <sys/mman.h>

static const uint32_t word = 1;

/* Sends until the endpoint fails. From then on everything must fail alike. */
static void expect_failure(gpuproxy_endpoint_t *endpoint, const char *what)
{
    gpuproxy_operation_t batch[] = {message_of(GPUPROXY_TOPIC_FLOWS, &word, sizeof word), FLUSH};
    const double end = MPI_Wtime() + PATIENCE_SECONDS;

    do {
        CHECK(MPI_Wtime() < end);
        OK(post(endpoint, batch, COUNT(batch)));
        WAIT(count_with(GPUCOLL_BUSY, batch, COUNT(batch)) == 0);
    } while (count_with(GPUCOLL_OK, batch, COUNT(batch)) == COUNT(batch));
    const gpucoll_status_t status = endpoint->status;

    CHECK(status > GPUCOLL_BUSY && endpoint->explanation[0] != '\0');
    OK(post(endpoint, batch, COUNT(batch)));
    WAIT(count_with(GPUCOLL_BUSY, batch, COUNT(batch)) == 0);
    CHECK(count_with(status, batch, COUNT(batch)) == COUNT(batch) && endpoint->status == status);
    printf("%s: %s\n", what, endpoint->explanation);
}

static void expect_rejection(const address_t *address, size_t bytes)
{
    /* Exactly as long, so that a memory checker sees an overrun. */
    void *copy = memcpy(malloc(bytes + (bytes == 0)), address->data, bytes);
    gpuproxy_endpoint_t *endpoint = NULL;

    gpucoll_explain("none");
    CHECK(module->connect(port, copy, bytes, &endpoint) > GPUCOLL_BUSY);
    CHECK(endpoint == NULL && explains("address"));
    free(copy);
}

TEST(bad_addresses, WITH_GPU)
{
    pair_open(NULL);
    address_t address = peers_address;
    const size_t lengths[] = {0, 1, address.bytes / 2, address.bytes - 1, address.bytes + 1};

    for (int i = 0; i < COUNT(lengths); i++) {
        expect_rejection(&address, lengths[i]);
    }
    if (module->crosses_nodes) {
        address.data[0] ^= 0xff;
        expect_rejection(&address, address.bytes);
    }
    check_port_works();
    pair_close();
}

TEST(bad_keys, WITH_GPU)
{
    pair_open(NULL);
    gpuproxy_endpoint_t *endpoint = connect_to(&peers_address);
    area_t area = area_create(endpoint, 1000);
    const uint64_t lengths[] = {0, area.peers_key.opaque_bytes - 1, GPUPROXY_KEY_BYTES + 1,
                                UINT64_MAX};

    for (int i = 0; i <= COUNT(lengths); i++) {
        gpuproxy_key_t key = area.peers_key;
        gpuproxy_remote_t remote = {0};

        if (i < COUNT(lengths)) {
            key.opaque_bytes = lengths[i];
        } else {
            key.bytes = UINT64_MAX;
        }
        CHECK(module->attach(endpoint, gpu_context(), &key, &remote) > GPUCOLL_BUSY);
        CHECK(remote.handle == NULL);
    }
    perform(endpoint, &FLUSH, 1);
    area_destroy(&area);
    module->disconnect(endpoint);
    pair_close();
}

/* A bad operation keeps the good ones of its batch from being posted, and harms nothing else. */
TEST(bad_lengths_and_topics, WITH_GPU)
{
    enum { BYTES = 1000 };
    static const char text[GPUPROXY_MESSAGE_BYTES + 1];

    pair_open(NULL);
    gpuproxy_endpoint_t *endpoint = connect_to(&peers_address);
    area_t area = area_create(endpoint, BYTES);
    const gpuproxy_operation_t bad[] = {
        transfer(GPUPROXY_PUT, &area, 0, 0, 0),
        transfer(GPUPROXY_PUT, &area, 0, 1, BYTES),
        transfer(GPUPROXY_PUT, &area, 1, 0, BYTES),
        transfer(GPUPROXY_PUT, &area, -1, 0, 8),
        transfer(GPUPROXY_PUT_NOTICE, &area, 0, -4, 8),
        transfer(GPUPROXY_GET, &area, 8, 8, -4),
        transfer(GPUPROXY_GET, &area, BYTES, 0, 1),
        signal_at(&area, 4, 1),
        signal_at(&area, BYTES, 1),
        message_of(GPUPROXY_TOPIC_FLOWS, text, sizeof text),
        message_of(GPUPROXY_TOPICS, text, 1),
    };
    gpuproxy_operation_t unheard[] = {message_of(GPUPROXY_TOPIC_WINDOWS, text, 9),
                                      message_of(GPUPROXY_TOPIC_FLOWS, &word, sizeof word)};

    for (int i = 0; i < COUNT(bad); i++) {
        gpuproxy_operation_t batch[] = {message_of(GPUPROXY_TOPIC_FLOWS, text, 1), bad[i], FLUSH};

        CHECK(post(endpoint, batch, COUNT(batch)) == GPUCOLL_ERR_BUFFER);
        CHECK(count_with(GPUCOLL_ERR_BUFFER, batch, COUNT(batch)) == COUNT(batch));
    }
    gpuproxy_base_subscribe(GPUPROXY_TOPIC_WINDOWS, NULL);
    meet();
    perform(endpoint, unheard, COUNT(unheard));
    WAIT(heard_count() > 0);
    CHECK(heard_number(0, GPUPROXY_TOPIC_FLOWS) == word);
    area_destroy(&area);
    module->disconnect(endpoint);
    pair_close();
}

/* As from a peer that checks nothing before it sends. */
TEST(target_drops_unknown_topics, WITH_GPU)
{
    gpuproxy_operation_t stray = message_of(GPUPROXY_TOPICS, &word, sizeof word);
    gpuproxy_operation_t good = message_of(GPUPROXY_TOPIC_FLOWS, &word, sizeof word);

    pair_open(NULL);
    gpuproxy_endpoint_t *endpoint = connect_to(&peers_address);

    stray.status = GPUCOLL_BUSY;
    module->post(endpoint, &stray);
    await_success(endpoint, &stray, 1);
    perform(endpoint, &good, 1);
    WAIT(heard_count() > 0);
    meet();
    CHECK(heard_count() == 1 && heard_number(0, GPUPROXY_TOPIC_FLOWS) == word);
    module->disconnect(endpoint);
    pair_close();
}

/* The key claims more than was registered, where guard bytes lie. No notice may vouch for that. */
static void overreach(gpuproxy_verb_t verb)
{
    gpuproxy_endpoint_t *endpoint = connect_to(&peers_address);
    area_t area = area_create(NULL, 16);
    gpuproxy_operation_t batch[] = {transfer(verb, &area, 0, 16, 8),
                                    transfer(GPUPROXY_PUT_NOTICE, &area, 0, 0, 8), FLUSH};

    area.peers_key.bytes += 8;
    OK(module->attach(endpoint, NULL, &area.peers_key, &area.remote));
    if (rank == 0) {
        OK(post(endpoint, batch, COUNT(batch)));
        WAIT(count_with(GPUCOLL_BUSY, batch, COUNT(batch)) == 0);
        CHECK(batch[COUNT(batch) - 1].status == GPUCOLL_ERR_NETWORK);
        expect_failure(endpoint, "overreach");
    }
    area_destroy(&area);
    CHECK(heard_count() == 0);
    module->disconnect(endpoint);
}

TEST(target_enforces_its_keys, WITH_GPU)
{
    pair_open(NULL);
    overreach(GPUPROXY_PUT);
    overreach(GPUPROXY_GET);
    overreach(GPUPROXY_SIGNAL);
    check_port_works();
    pair_close();
}

/* A CPU that copies has nothing to pin, so only NICs and mapping must notice missing pages. */
TEST(failed_registration, WITH_GPU)
{
    enum { BYTES = 1 << 16 };
    char *nothing = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    gpuproxy_memory_t *memory = NULL;

    pair_open(NULL);
    CHECK(module->register_memory(port, (uint64_t)nothing, BYTES, gpu_context(), &memory) >
          GPUCOLL_BUSY);
    CHECK(memory == NULL && (!module->crosses_nodes || explains(port->device)));
    if (port->rdma || !module->crosses_nodes) {
        CHECK(module->register_memory(port, (uint64_t)nothing, BYTES, NULL, &memory) >
              GPUCOLL_BUSY);
        CHECK(memory == NULL);
        printf("failed registration: %s\n", gpucoll_explanation());
    }
    check_port_works();
    pair_close();
    munmap(nothing, BYTES);
}

TEST(refused_connection, WITH_GPU)
{
    pair_open(NULL);
    if (rank == 1) {
        close_port();
    }
    meet();
    if (rank == 0) {
        gpuproxy_endpoint_t *endpoint;

        if (module->connect(port, peers_address.data, peers_address.bytes, &endpoint) ==
            GPUCOLL_OK) {
            expect_failure(endpoint, "refused");
            module->disconnect(endpoint);
        } else {
            printf("refused: %s\n", gpucoll_explanation());
        }
    }
    pair_close();
}

TEST(peer_goes_away, WITH_GPU)
{
    gpuproxy_operation_t batch[] = {message_of(GPUPROXY_TOPIC_FLOWS, &word, sizeof word), FLUSH};

    pair_open(NULL);
    gpuproxy_endpoint_t *endpoint = rank == 0 ? connect_to(&peers_address) : NULL;

    if (endpoint != NULL) {
        perform(endpoint, batch, COUNT(batch));
    }
    WAIT(heard_count() == rank);
    meet();
    if (rank == 1) {
        close_port();
    }
    meet();
    if (endpoint != NULL) {
        const address_t address = own_address();

        expect_failure(endpoint, "gone");
        module->disconnect(endpoint);
        endpoint = connect_to(&address);
        perform(endpoint, batch, COUNT(batch));
        WAIT(heard_count() == 1);
        module->disconnect(endpoint);
    }
    pair_close();
}

/* Connecting, sleeping and closing. */
#include "test/transport/pair.h"

#include <dirent.h>
#include <poll.h>
#include <sys/socket.h>

/* The target never connects, and is not listening at first. */
TEST(connecting_is_one_sided, WITH_GPU)
{
    pair_open(NULL);
    area_t area = area_create(NULL, 2000);

    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        gpuproxy_endpoint_t *endpoint = connect_to(&peers_address);
        gpuproxy_operation_t batch[] = {transfer(GPUPROXY_PUT_NOTICE, &area, 0, 0, 1000),
                                        transfer(GPUPROXY_GET, &area, 1000, 1000, 1000), FLUSH};

        batch[0].value = 5;
        area_fill(&area, 0, 1000, 1);
        OK(module->attach(endpoint, gpu_context(), &area.peers_key, &area.remote));
        perform(endpoint, batch, COUNT(batch));
        CHECK(endpoint->status == GPUCOLL_OK && area_holds(&area, 1000, 1000, 2));
        area_destroy(&area);
        module->disconnect(endpoint);
    } else {
        area_fill(&area, 1000, 1000, 2);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
        sleep_ms(150);
        WAIT(heard_count() == 1);
        CHECK(heard_number(0, GPUPROXY_TOPIC_NOTICE) == 5 && area_holds(&area, 0, 1000, 1));
        area_destroy(&area);
    }
    pair_close();
}

TEST(port_reaches_itself, WITH_GPU)
{
    pair_open(NULL);
    const address_t address = own_address();
    gpuproxy_endpoint_t *endpoint = connect_to(&address);
    const uint32_t word = 12;
    gpuproxy_operation_t message = message_of(GPUPROXY_TOPIC_FLOWS, &word, sizeof word);

    perform(endpoint, &message, 1);
    WAIT(heard_count() == 1);
    CHECK(heard_number(0, GPUPROXY_TOPIC_FLOWS) == word);
    if (module->crosses_nodes) {
        area_t area = area_create(NULL, 2000);
        gpuproxy_operation_t batch[] = {transfer(GPUPROXY_PUT, &area, 0, 1000, 1000), FLUSH};

        area_fill(&area, 0, 1000, 3);
        OK(module->attach(endpoint, NULL, &area.memory->key, &area.remote));
        perform(endpoint, batch, COUNT(batch));
        CHECK(area_holds(&area, 1000, 1000, 3));
        area_destroy(&area);
    }
    module->disconnect(endpoint);
    pair_close();
}

/* They all begin at once, so some requests to connect find no room. Each keeps its own order. */
TEST(many_endpoints_at_once, WITH_GPU)
{
    enum { ENDPOINTS = 100, EACH = 8, ALL = ENDPOINTS * EACH };
    static gpuproxy_operation_t batches[ENDPOINTS][EACH];
    gpuproxy_endpoint_t *endpoints[ENDPOINTS];
    uint32_t numbers[ALL];
    uint32_t counts[ENDPOINTS] = {0};

    pair_open(NULL);
    for (int i = 0; i < ENDPOINTS; i++) {
        endpoints[i] = connect_to(&peers_address);
    }
    for (int i = 0; i < ENDPOINTS; i++) {
        WAIT(endpoints[i]->status != GPUCOLL_BUSY);
    }
    for (int i = 0; i < ALL; i++) {
        numbers[i] = i;
        batches[i / EACH][i % EACH] = message_of(GPUPROXY_TOPIC_FLOWS, &numbers[i], 4);
        OK(post(endpoints[i / EACH], &batches[i / EACH][i % EACH], 1));
    }
    for (int i = 0; i < ENDPOINTS; i++) {
        await_success(endpoints[i], batches[i], EACH);
    }
    WAIT(heard_count() == ALL);
    for (int i = 0; i < ALL; i++) {
        const uint32_t number = heard_number(i, GPUPROXY_TOPIC_FLOWS);

        CHECK(number < ALL && number % EACH == counts[number / EACH]++);
    }
    meet();
    for (int i = 0; i < ENDPOINTS; i++) {
        module->disconnect(endpoints[i]);
    }
    pair_close();
}

static bool is_readable(int milliseconds)
{
    return poll(&(struct pollfd){port->event_descriptor, POLLIN, 0}, 1, milliseconds) > 0;
}

/* Makes progress only as a sleeping thread would. A lost wake-up fails. */
static void doze(void)
{
    CHECK(!module->arm(port) || port->event_descriptor < 0 || is_readable(PATIENCE_SECONDS * 500));
    progress();
}

static bool stays_asleep(void)
{
    return module->arm(port) && !is_readable(50);
}

/* The ranks take turns, so the handshake, arrivals and completions must each wake a sleeper. */
TEST(descriptor_wakes_a_sleeper, WITH_GPU)
{
    enum { TURNS = 40, BYTES = 50000 };

    pair_open(NULL);
    area_t area = area_create(NULL, 2 * BYTES);
    gpuproxy_endpoint_t *endpoint = connect_to(&peers_address);

    OK(module->attach(endpoint, gpu_context(), &area.peers_key, &area.remote));
    for (uint32_t turn = 0; turn < TURNS; turn++) {
        gpuproxy_operation_t batch[] = {
            transfer(GPUPROXY_GET, &area, 0, 0, BYTES), FLUSH,
            turn % 2 == 0 ? message_of(GPUPROXY_TOPIC_FLOWS, &turn, sizeof turn)
                          : transfer(GPUPROXY_PUT_NOTICE, &area, 0, BYTES, BYTES)};

        WAIT_WITH(doze(), heard_count() >= (int)turn + rank);
        sleep_ms(turn % 3);
        for (int i = 0; i < COUNT(batch); i++) {
            OK(post(endpoint, &batch[i], 1));
            WAIT_WITH(doze(), batch[i].status != GPUCOLL_BUSY);
            CHECK(batch[i].status == GPUCOLL_OK);
        }
    }
    WAIT_WITH(doze(), heard_count() == TURNS);
    meet();
    WAIT(stays_asleep());
    area_destroy(&area);
    module->disconnect(endpoint);
    pair_close();
}

static int count_descriptors(bool (*counts)(int descriptor))
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    CHECK(folder != NULL);
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        count += entry->d_name[0] != '.' &&
                 (counts == NULL || counts((int)strtol(entry->d_name, NULL, 10)));
    }
    closedir(folder);
    return count;
}

static int option_of(int descriptor, int name)
{
    int value = 0;

    getsockopt(descriptor, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value;
}

static bool listens_on_a_network(int descriptor)
{
    const int family = option_of(descriptor, SO_DOMAIN);

    return (family == AF_INET || family == AF_INET6) &&
           (option_of(descriptor, SO_ACCEPTCONN) || option_of(descriptor, SO_TYPE) == SOCK_DGRAM);
}

/* Not for UCX's TCP transport, which listens for itself. */
TEST(nothing_listens, WITH_GPU)
{
    const int of_open_mpi = count_descriptors(listens_on_a_network);

    pair_open(NULL);
    check_port_works();
    CHECK(count_descriptors(listens_on_a_network) == of_open_mpi);
    pair_close();
}

/* The first round lets libraries open what they keep. */
TEST(closing_leaves_no_descriptors, WITH_GPU)
{
    int counts[3];

    for (int i = 0; i < COUNT(counts); i++) {
        pair_open(NULL);
        check_port_works();
        pair_close();
        counts[i] = count_descriptors(NULL);
    }
    CHECK(counts[2] == counts[1]);
}

/* The target stands still, so a network cannot finish what was posted. */
static void abandon(bool once_connected)
{
    enum { OPERATIONS = 900, BYTES = 4000 };
    static gpuproxy_operation_t batch[OPERATIONS];
    static const char text[GPUPROXY_MESSAGE_BYTES];
    gpuproxy_endpoint_t *endpoint = rank == 0 ? connect_to(&peers_address) : NULL;
    area_t area = area_create(endpoint, BYTES);

    if (rank == 0 && once_connected) {
        perform(endpoint, &FLUSH, 1);
    }
    meet();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        if (!once_connected) {
            module->detach(&area.remote);
            module->disconnect(endpoint);
            endpoint = connect_to(&peers_address);
            OK(module->attach(endpoint, gpu_context(), &area.peers_key, &area.remote));
        }
        for (int i = 0; i < OPERATIONS; i++) {
            batch[i] = i % 3 == 0 ? transfer(GPUPROXY_PUT_NOTICE, &area, 0, 0, BYTES)
                                  : message_of(GPUPROXY_TOPIC_FLOWS, text, sizeof text);
        }
        batch[OPERATIONS - 2] = transfer(GPUPROXY_GET, &area, 0, 0, BYTES);
        batch[OPERATIONS - 1] = FLUSH;
        OK(post(endpoint, batch, OPERATIONS));
        progress();
        module->disconnect(endpoint);
        CHECK(count_with(GPUCOLL_BUSY, batch, OPERATIONS) == 0);
        CHECK(!module->crosses_nodes || batch[OPERATIONS - 1].status != GPUCOLL_OK);
        /* They are the poster's again. */
        memset(batch, 0xee, sizeof batch);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    check_port_works();
    for (size_t i = 0; rank == 0 && i < sizeof batch; i++) {
        CHECK(((unsigned char *)batch)[i] == 0xee);
    }
    area_destroy(&area);
}

TEST(disconnecting_fails_what_is_pending, WITH_GPU)
{
    for (int once_connected = 0; once_connected < 2; once_connected++) {
        pair_open(NULL);
        abandon(once_connected);
        pair_close();
    }
}

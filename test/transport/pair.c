#include "test/transport/pair.h"

#include <sched.h>
#include <stdatomic.h>

enum { MOST_MESSAGES = 8192 };

const gpuproxy_module_t *module;
gpuproxy_port_t *port;
address_t peers_address;
kind_t area_kind;

/* Handlers may run on a component's own thread. */
static message_t messages[MOST_MESSAGES];
static atomic_int message_count;

void check_ok(gpucoll_status_t status, const char *file, int line)
{
    if (status != GPUCOLL_OK) {
        fail("%s:%d: status %d: %s", file, line, status, gpucoll_explanation());
    }
}

bool explains(const char *part)
{
    return strstr(gpucoll_explanation(), part) != NULL;
}

static void keep(gpuproxy_topic_t topic, const void *payload, size_t bytes)
{
    CHECK(message_count < MOST_MESSAGES && bytes <= GPUPROXY_MESSAGE_BYTES);
    message_t *message = &messages[message_count];

    message->topic = topic;
    message->bytes = bytes;
    memcpy(message->payload, payload, bytes);
    message_count++;
}

static void keep_notice(const void *payload, size_t bytes)
{
    keep(GPUPROXY_TOPIC_NOTICE, payload, bytes);
}

static void keep_flows(const void *payload, size_t bytes)
{
    keep(GPUPROXY_TOPIC_FLOWS, payload, bytes);
}

static void keep_windows(const void *payload, size_t bytes)
{
    keep(GPUPROXY_TOPIC_WINDOWS, payload, bytes);
}

int heard_count(void)
{
    return message_count;
}

const message_t *heard(int index)
{
    CHECK(index < message_count);
    return &messages[index];
}

uint32_t heard_number(int index, gpuproxy_topic_t topic)
{
    uint32_t number;

    CHECK(heard(index)->topic == topic && heard(index)->bytes == sizeof number);
    memcpy(&number, heard(index)->payload, sizeof number);
    return number;
}

void progress(void)
{
    if (port == NULL || !module->progress(port)) {
        sched_yield();
    }
}

static bool is_done(MPI_Request *request)
{
    int done;

    MPI_Test(request, &done, MPI_STATUS_IGNORE);
    return done;
}

void swap(const void *ours, void *theirs, size_t bytes)
{
    MPI_Request requests[2];

    MPI_Irecv(theirs, (int)bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(ours, (int)bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[1]);
    WAIT(is_done(&requests[0]) && is_done(&requests[1]));
}

void meet(void)
{
    swap(NULL, NULL, 0);
}

address_t own_address(void)
{
    address_t address = {.bytes = port->address_bytes};

    CHECK(address.bytes > 0 && address.bytes < MOST_ADDRESS_BYTES);
    memcpy(address.data, port->address, address.bytes);
    return address;
}

void pair_open(const char *device_name)
{
    CHECK(size == 2);
    gpucoll_engine_open();
    module = gpuproxy_base_module(0);
    CHECK(module != NULL && gpuproxy_base_module(1) == NULL);
    area_kind = module->crosses_nodes ? HOST : DEVICE;
    message_count = 0;
    gpuproxy_base_subscribe(GPUPROXY_TOPIC_NOTICE, keep_notice);
    gpuproxy_base_subscribe(GPUPROXY_TOPIC_FLOWS, keep_flows);
    gpuproxy_base_subscribe(GPUPROXY_TOPIC_WINDOWS, keep_windows);
    OK(module->open(device_name, &port));
    CHECK(port->module == module && port->device[0] != '\0');
    const address_t address = own_address();

    swap(&address, &peers_address, sizeof address);
}

void close_port(void)
{
    if (port != NULL) {
        module->close(port);
        port = NULL;
        gpucoll_engine_close();
    }
}

void pair_close(void)
{
    meet();
    close_port();
}

gpuproxy_endpoint_t *connect_to(const address_t *address)
{
    gpuproxy_endpoint_t *endpoint;

    OK(module->connect(port, address->data, address->bytes, &endpoint));
    CHECK(endpoint->port == port);
    return endpoint;
}

gpucoll_context_t *gpu_context(void)
{
    const buffer_t buffer = buffer_create(DEVICE, 1, 0);
    gpucoll_allocation_t allocation;
    gpucoll_context_t *found;

    gpucoll_pointer_classify((uint64_t)buffer.data, &allocation);
    OK(gpucoll_context_of(&allocation, &found));
    buffer_destroy(&buffer);
    return found;
}

gpucoll_status_t register_buffer(const buffer_t *buffer, gpuproxy_memory_t **memory)
{
    return module->register_memory(port, (uint64_t)buffer->data, buffer->bytes,
                                   buffer->kind == HOST ? NULL : gpu_context(), memory);
}

area_t area_create(gpuproxy_endpoint_t *endpoint, size_t bytes)
{
    area_t area = {.buffer = buffer_create(area_kind, bytes, 8)};
    void *zeros = calloc(1, bytes);

    buffer_write(&area.buffer, zeros);
    free(zeros);
    CUDA(cuCtxSynchronize());
    OK(register_buffer(&area.buffer, &area.memory));
    CHECK(area.memory->key.address == (uint64_t)area.buffer.data &&
          area.memory->key.bytes == bytes);
    swap(&area.memory->key, &area.peers_key, sizeof area.peers_key);
    if (endpoint != NULL) {
        OK(module->attach(endpoint, gpu_context(), &area.peers_key, &area.remote));
        CHECK(area.remote.handle != NULL && area.remote.bytes == bytes &&
              area.remote.address == area.peers_key.address);
        CHECK((area.remote.mapped == 0) == module->crosses_nodes);
    }
    return area;
}

void area_destroy(area_t *area)
{
    if (area->remote.handle != NULL) {
        module->detach(&area->remote);
    }
    meet();
    if (area->memory != NULL) {
        module->deregister_memory(port, area->memory);
    }
    free(buffer_read(&area->buffer)); /* for its guards */
    buffer_destroy(&area->buffer);
}

/* No byte is zero, so each differs from a new area's. */
void fill_bytes(void *data, size_t bytes, uint64_t seed)
{
    for (size_t i = 0; i < bytes; i += sizeof seed) {
        const uint64_t word = draw(&seed) | 0x0101010101010101;

        memcpy((char *)data + i, &word, bytes - i < sizeof word ? bytes - i : sizeof word);
    }
}

void area_fill(const area_t *area, size_t offset, size_t bytes, uint64_t seed)
{
    const buffer_t part = {area->buffer.data + offset, bytes, area->buffer.kind, 0, 0};
    void *data = malloc(bytes);

    fill_bytes(data, bytes, seed);
    buffer_write(&part, data);
    CUDA(cuStreamSynchronize(NULL));
    free(data);
}

void area_read(const area_t *area, size_t offset, void *data, size_t bytes)
{
    if (area->buffer.kind >= PINNED) {
        memcpy(data, area->buffer.data + offset, bytes);
    } else {
        CUDA(cuMemcpyDtoH(data, (CUdeviceptr)area->buffer.data + offset, bytes));
    }
}

bool area_holds(const area_t *area, size_t offset, size_t bytes, uint64_t seed)
{
    char *found = malloc(2 * bytes);

    area_read(area, offset, found, bytes);
    fill_bytes(found + bytes, bytes, seed);
    const bool same = memcmp(found, found + bytes, bytes) == 0;

    free(found);
    return same;
}

gpuproxy_operation_t transfer(gpuproxy_verb_t verb, const area_t *area, size_t local, size_t far,
                              size_t bytes)
{
    return (gpuproxy_operation_t){.verb = verb,
                                  .memory = area->memory,
                                  .local = (uint64_t)area->buffer.data + local,
                                  .remote = &area->remote,
                                  .offset = far,
                                  .bytes = bytes};
}

gpuproxy_operation_t signal_at(const area_t *area, size_t far, uint64_t value)
{
    return (gpuproxy_operation_t){
        .verb = GPUPROXY_SIGNAL, .remote = &area->remote, .offset = far, .value = value};
}

gpuproxy_operation_t message_of(gpuproxy_topic_t topic, const void *payload, size_t bytes)
{
    return (gpuproxy_operation_t){
        .verb = GPUPROXY_SEND, .local = (uint64_t)payload, .bytes = bytes, .value = topic};
}

gpucoll_status_t post(gpuproxy_endpoint_t *endpoint, gpuproxy_operation_t *operations, int count)
{
    for (int i = 0; i < count; i++) {
        operations[i].next = i + 1 < count ? &operations[i + 1] : NULL;
    }
    return gpuproxy_base_post(endpoint, operations);
}

int count_with(gpucoll_status_t status, const gpuproxy_operation_t *operations, int count)
{
    int found = 0;

    for (int i = 0; i < count; i++) {
        found += operations[i].status == status;
    }
    return found;
}

void await_success(const gpuproxy_endpoint_t *endpoint, const gpuproxy_operation_t *operations,
                   int count)
{
    for (int i = 0; i < count; i++) {
        WAIT(operations[i].status != GPUCOLL_BUSY);
        if (operations[i].status != GPUCOLL_OK) {
            fail("operation %d of %d failed: %s", i, count, endpoint->explanation);
        }
    }
}

void perform(gpuproxy_endpoint_t *endpoint, gpuproxy_operation_t *operations, int count)
{
    OK(post(endpoint, operations, count));
    await_success(endpoint, operations, count);
}

void check_port_works(void)
{
    enum { BYTES = 3000, LAST_WORD = 0x600d };
    gpuproxy_endpoint_t *endpoint = connect_to(&peers_address);
    area_t area = area_create(endpoint, 3 * BYTES);
    const uint32_t word = LAST_WORD;
    const int before = heard_count();
    gpuproxy_operation_t batch[] = {
        transfer(GPUPROXY_PUT, &area, 0, BYTES, BYTES),
        transfer(GPUPROXY_GET, &area, 2 * BYTES, 0, BYTES),
        message_of(GPUPROXY_TOPIC_WINDOWS, &word, sizeof word),
        FLUSH,
    };

    area_fill(&area, 0, BYTES, rank);
    meet();
    perform(endpoint, batch, COUNT(batch));
    meet();
    CHECK(area_holds(&area, BYTES, BYTES, 1 - rank));
    CHECK(area_holds(&area, 2 * BYTES, BYTES, 1 - rank));
    int index = before;

    WAIT(index < heard_count() && heard(index++)->topic == GPUPROXY_TOPIC_WINDOWS);
    CHECK(heard_number(index - 1, GPUPROXY_TOPIC_WINDOWS) == LAST_WORD);
    area_destroy(&area);
    module->disconnect(endpoint);
}

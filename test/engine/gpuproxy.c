/* The gpuproxy interface, between two ranks, and who may use the service socket. */
#include <inttypes.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "opal/mca/common/gpucoll/engine/engine.h"
#include "opal/mca/common/gpucoll/memory/service.h"
#include "opal/mca/gpuproxy/base/base.h"
#include "test/support/support.h"

static atomic_int heard = -1;

static void hear(gpucoll_process_t sender, const void *payload, size_t bytes)
{
    (void)sender;
    CHECK(bytes == sizeof(int));
    heard = *(const int *)payload;
}

static void swap(void *data, int bytes)
{
    MPI_Sendrecv_replace(data, bytes, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
}

static void flush(gpuproxy_endpoint_t *endpoint)
{
    gpucoll_status_t status;

    while ((status = endpoint->module->flush(endpoint)) == GPUCOLL_BUSY) {
        sleep_ms(1);
    }
    CHECK(status == GPUCOLL_OK);
}

static gpuproxy_remote_t attach_peers(gpuproxy_endpoint_t *endpoint, const buffer_t *buffer)
{
    gpucoll_allocation_t allocation;
    gpucoll_context_t *own_context;
    gpuproxy_remote_t remote;
    gpuproxy_key_t key;

    gpucoll_pointer_classify((uint64_t)buffer->data, &allocation);
    CHECK(gpucoll_context_of(&allocation, &own_context) == GPUCOLL_OK);
    CHECK(endpoint->module->register_memory((uint64_t)buffer->data, buffer->bytes, &key) ==
          GPUCOLL_OK);
    CUDA(cuCtxSynchronize());
    swap(&key, sizeof key);
    CHECK(endpoint->module->attach(endpoint, own_context, key, &remote) == GPUCOLL_OK);
    return remote;
}

TEST(put_get_signal_and_message, WITH_GPU)
{
    const buffer_t local = ints_create(DEVICE, 50000);
    const buffer_t window = ints_create(VMM, 50000);
    const buffer_t counter = buffer_create(DEVICE, sizeof(uint64_t), 0);
    const buffer_t pooled = ints_create(POOL, 1);
    gpuproxy_address_t address = {.on_this_node = false};
    gpuproxy_endpoint_t *endpoint;
    gpuproxy_key_t key;
    uint64_t signalled = 0;

    gpucoll_engine_open();
    gpuproxy_base_subscribe(3, hear);
    CHECK(gpucoll_service_start(&address.process) == GPUCOLL_OK);
    swap(&address.process, sizeof address.process);
    CHECK(gpuproxy_base_connect(&address, &endpoint) == GPUCOLL_ERR_UNREACHABLE);
    address.on_this_node = true;
    CHECK(gpuproxy_base_connect(&address, &endpoint) == GPUCOLL_OK);
    const gpuproxy_module_t *ipc = endpoint->module;
    CHECK(ipc->register_memory((uint64_t)pooled.data, 4, &key) == GPUCOLL_ERR_UNREACHABLE);
    CHECK(ipc->register_memory((uint64_t)counter.data, 4096, &key) == GPUCOLL_ERR_BUFFER);

    ints_fill(&local, 0, rank);
    gpuproxy_remote_t remote = attach_peers(endpoint, &window);
    gpuproxy_remote_t remote_counter = attach_peers(endpoint, &counter);
    CHECK(ipc->put(endpoint, &remote, 0, (uint64_t)local.data, local.bytes) == GPUCOLL_OK);
    CHECK(ipc->signal(endpoint, &remote_counter, 0, 42) == GPUCOLL_OK);
    while (signalled != 42) {
        CUDA(cuMemcpyDtoH(&signalled, (CUdeviceptr)counter.data, sizeof signalled));
    }
    ints_expect_sum(&window, 1, 1 - rank);
    flush(endpoint);

    ints_fill(&local, 0, 5);
    CUDA(cuCtxSynchronize());
    CHECK(ipc->get(endpoint, &remote, 0, (uint64_t)local.data, local.bytes) == GPUCOLL_OK);
    flush(endpoint);
    ints_expect_sum(&local, 1, rank);

    CHECK(ipc->send(endpoint, 3, &rank, GPUPROXY_MESSAGE_BYTES + 1) == GPUCOLL_ERR_BUFFER);
    CHECK(ipc->send(endpoint, 3, &rank, sizeof rank) == GPUCOLL_OK);
    while (heard != 1 - rank) {
        sleep_ms(1);
    }
    ipc->detach(&remote);
    ipc->detach(&remote_counter);
    ipc->disconnect(endpoint);
    MPI_Barrier(MPI_COMM_WORLD);
    gpucoll_engine_close();
}

static socklen_t name_of(gpucoll_process_t process, struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    return offsetof(struct sockaddr_un, sun_path) + 1 +
           snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "gpucoll-%016" PRIx64, process);
}

TEST(telling_a_busy_peer_never_waits, WITHOUT_CUDA)
{
    const gpucoll_process_t peer = (gpucoll_process_t)getpid();
    const int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    gpucoll_message_t message = {.kind = GPUCOLL_MESSAGE_DROP};
    struct sockaddr_un name;
    const socklen_t length = name_of(peer, &name);

    CHECK(bind(listener, (struct sockaddr *)&name, length) == 0 && listen(listener, 1) == 0);
    for (int told = 0; gpucoll_wire_tell(peer, &message) != GPUCOLL_BUSY; told++) {
        CHECK(told < 10);
    }
    close(accept(listener, NULL, NULL));
    CHECK(gpucoll_wire_tell(peer, &message) == GPUCOLL_OK);
    close(listener);
}

/* A child of ours asks our own service thread, and says whether any answer came. */
static bool is_answered(gpucoll_process_t self, uid_t user)
{
    const gpucoll_message_t request = {.kind = GPUCOLL_MESSAGE_REQUEST};
    gpucoll_message_t answer;
    struct sockaddr_un name;
    const socklen_t length = name_of(self, &name);
    int status;

    if (fork() == 0) {
        const int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
        if (setuid(user) != 0 || connect(fd, (struct sockaddr *)&name, length) != 0) {
            _exit(2);
        }
        send(fd, &request, sizeof request, MSG_NOSIGNAL);
        _exit(recv(fd, &answer, sizeof answer, 0) > 0);
    }
    wait(&status);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) < 2);
    return WEXITSTATUS(status) == 1;
}

TEST(service_refuses_other_users, WITHOUT_CUDA)
{
    const uid_t nobody = 65534;
    gpucoll_process_t self;

    gpucoll_engine_open();
    CHECK(gpucoll_service_start(&self) == GPUCOLL_OK);
    CHECK(is_answered(self, geteuid()));
    CHECK(!is_answered(self, nobody));
    gpucoll_engine_close();
}

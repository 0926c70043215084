#include "opal/mca/common/gpucoll/memory/wire.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

typedef union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} descriptor_space_t;

gpucoll_process_t gpucoll_wire_self;

static socklen_t socket_name(gpucoll_process_t process, struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length =
        snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "gpucoll-%016" PRIx64, process);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static gpucoll_status_t close_and_return(int socket, gpucoll_status_t status)
{
    close(socket);
    return status;
}

/* Takes over `socket`. */
static gpucoll_status_t admit(int socket, int *connection)
{
    struct ucred peer;
    socklen_t length = sizeof peer;

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.uid != geteuid()) {
        return close_and_return(
            socket, gpucoll_fail(GPUCOLL_ERR_UNREACHABLE, "a peer runs as another user"));
    }
    *connection = socket;
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_wire_listen(int *listener)
{
    struct sockaddr_un name;

    if (getrandom(&gpucoll_wire_self, sizeof gpucoll_wire_self, 0) != sizeof gpucoll_wire_self) {
        return gpucoll_fail_system("getrandom");
    }
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        return gpucoll_fail_system("socket");
    }
    const socklen_t length = socket_name(gpucoll_wire_self, &name);
    if (bind(fd, (struct sockaddr *)&name, length) != 0 || listen(fd, SOMAXCONN) != 0) {
        return close_and_return(fd, gpucoll_fail_system("listening on a Unix socket"));
    }
    *listener = fd;
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_wire_accept(int listener, int *connection)
{
    const int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    return fd < 0 ? gpucoll_fail_system("accept") : admit(fd, connection);
}

static gpucoll_status_t connect_to(gpucoll_process_t peer, int flags, int *connection)
{
    struct sockaddr_un name;
    const socklen_t length = socket_name(peer, &name);
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0);

    if (fd < 0) {
        return gpucoll_fail_system("socket");
    }
    if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&name, length)) != 0) {
        return close_and_return(fd, errno == EAGAIN
                                        ? GPUCOLL_BUSY
                                        : gpucoll_fail(GPUCOLL_ERR_UNREACHABLE,
                                                       "cannot reach a peer's Unix socket: %m"));
    }
    return admit(fd, connection);
}

gpucoll_status_t gpucoll_wire_send(int connection, gpucoll_message_t *message, int descriptor)
{
    descriptor_space_t space = {.header = {.cmsg_len = CMSG_LEN(sizeof descriptor),
                                           .cmsg_level = SOL_SOCKET,
                                           .cmsg_type = SCM_RIGHTS}};
    struct iovec body = {message, sizeof *message};
    struct msghdr envelope = {.msg_iov = &body, .msg_iovlen = 1};

    message->sender = gpucoll_wire_self;
    if (descriptor >= 0) {
        memcpy(CMSG_DATA(&space.header), &descriptor, sizeof descriptor);
        envelope.msg_control = &space;
        envelope.msg_controllen = sizeof space;
    }
    if (TEMP_FAILURE_RETRY(sendmsg(connection, &envelope, MSG_NOSIGNAL)) < 0) {
        return gpucoll_fail(GPUCOLL_ERR_UNREACHABLE, "cannot write to a peer: %m");
    }
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_wire_receive(int connection, gpucoll_message_t *message, int *descriptor)
{
    descriptor_space_t space;
    struct iovec body = {message, sizeof *message};
    struct msghdr envelope = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};

    if (descriptor == NULL) {
        envelope.msg_controllen = 0;
    }
    if (TEMP_FAILURE_RETRY(recvmsg(connection, &envelope, MSG_CMSG_CLOEXEC)) !=
        (ssize_t)sizeof *message) {
        return gpucoll_fail(GPUCOLL_ERR_UNREACHABLE, "a peer hung up");
    }
    if (descriptor != NULL) {
        *descriptor = -1;
        if (CMSG_FIRSTHDR(&envelope) != NULL) {
            memcpy(descriptor, CMSG_DATA(&space.header), sizeof *descriptor);
        }
    }
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_wire_tell(gpucoll_process_t peer, gpucoll_message_t *message)
{
    int connection;

    GPUCOLL_TRY(connect_to(peer, SOCK_NONBLOCK, &connection));
    return close_and_return(connection, gpucoll_wire_send(connection, message, -1));
}

gpucoll_status_t gpucoll_wire_request(gpucoll_process_t owner, gpucoll_region_t region,
                                      gpucoll_grant_t *grant, int *descriptor)
{
    gpucoll_message_t message = {.kind = GPUCOLL_MESSAGE_REQUEST, .region = region};
    int connection;

    GPUCOLL_TRY(connect_to(owner, 0, &connection));
    gpucoll_status_t status = gpucoll_wire_send(connection, &message, -1);
    if (status == GPUCOLL_OK) {
        status = gpucoll_wire_receive(connection, &message, descriptor);
    }
    GPUCOLL_TRY(close_and_return(connection, status));
    if (message.kind != GPUCOLL_MESSAGE_GRANT) {
        return gpucoll_fail(GPUCOLL_ERR_UNREACHABLE, "a peer cannot share its memory");
    }
    *grant = message.grant;
    return GPUCOLL_OK;
}

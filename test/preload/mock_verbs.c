/*
 * Preloaded over libibverbs for the two things that soft-RoCE lacks: registering a dma-buf, and
 * failing on request. With MOCK_VERBS_FAIL_WRITE=N, the Nth completion of a write is an error.
 */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

EXPORT atomic_long mock_verbs_fail_write;

static int (*real_poll)(struct ibv_cq *cq, int room, struct ibv_wc *wc);

__attribute__((constructor)) static void read_environment(void)
{
    const char *nth = getenv("MOCK_VERBS_FAIL_WRITE");

    mock_verbs_fail_write = nth != NULL ? strtol(nth, NULL, 10) : 0;
}

/* The simulator's dma-buf is the allocation's file, positioned at the range's start. */
EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
                                        uint64_t iova, int fd, int access)
{
    if ((offset - iova) % getpagesize() != 0) {
        errno = EINVAL;
        return NULL;
    }
    char *mapping =
        mmap(NULL, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, lseek(fd, 0, SEEK_CUR));

    if (mapping == MAP_FAILED) {
        return NULL;
    }
    struct ibv_mr *region = ibv_reg_mr_iova2(pd, mapping + offset, length, iova, access);

    /* The registration holds the pages. */
    munmap(mapping, offset + length);
    return region;
}

static int poll_and_spoil(struct ibv_cq *cq, int room, struct ibv_wc *wc)
{
    const int count = real_poll(cq, room, wc);

    for (int i = 0; i < count; i++) {
        if (wc[i].status == IBV_WC_SUCCESS && wc[i].opcode == IBV_WC_RDMA_WRITE &&
            --mock_verbs_fail_write == 0) {
            wc[i].status = IBV_WC_REM_OP_ERR;
        }
    }
    return count;
}

/* ibv_poll_cq is inline, and calls through the context. */
EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *(*real_open)(struct ibv_device *);

    *(void **)&real_open = dlsym(RTLD_NEXT, "ibv_open_device");
    struct ibv_context *context = real_open(device);

    if (context != NULL) {
        real_poll = context->ops.poll_cq;
        context->ops.poll_cq = poll_and_spoil;
    }
    return context;
}

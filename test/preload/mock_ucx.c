/*
 * Preloaded over UCX, which then takes the simulated GPU's memory. It is as late as a NIC may be: a
 * put to that memory completes, and is flushed, but lands only ahead of the endpoint's next get. A
 * single word lands at once, since a peer may poll it. Only one thread may put and get.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define REAL(library, name) ((__typeof__(name) *)dlsym(dlopen(library, RTLD_NOW), #name))
#define UCP(name) REAL("libucp.so.0", name)

typedef struct late_put {
    TAILQ_ENTRY(late_put) link;
    ucp_ep_h endpoint;
    ucp_rkey_h key;
    uint64_t far;
    size_t bytes;
    char data[];
} late_put_t;

static TAILQ_HEAD(, late_put) late_puts = TAILQ_HEAD_INITIALIZER(late_puts);
static void *on_gpu; /* a tree of memory handles and keys */

static int compare(const void *a, const void *b)
{
    return (a > b) - (a < b);
}

static void note(const void *object, int is_on_gpu)
{
    if (is_on_gpu) {
        tsearch(object, &on_gpu, compare);
    } else {
        tdelete(object, &on_gpu, compare);
    }
}

EXPORT void ucp_get_version(unsigned *major_version, unsigned *minor_version,
                            unsigned *release_number)
{
    UCP(ucp_get_version)(major_version, minor_version, release_number);
    *minor_version = MAX(*minor_version, 16);
}

EXPORT ucs_status_t ucp_context_query(ucp_context_h context_p, ucp_context_attr_t *attr)
{
    const ucs_status_t status = UCP(ucp_context_query)(context_p, attr);

    attr->memory_types |= UCS_BIT(UCS_MEMORY_TYPE_CUDA);
    return status;
}

/* The simulator's dma-buf is the allocation's file, positioned at the range's start. */
static void open_to_the_host(uint64_t address, size_t bytes)
{
    const uint64_t start = address - address % getpagesize();
    const size_t length = roundup(address + bytes - start, getpagesize());
    int file;

    if (REAL("libcuda.so.1", cuMemGetHandleForAddressRange)(
            &file, start, length, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) != CUDA_SUCCESS ||
        mmap((void *)start, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
             lseek(file, 0, SEEK_CUR)) == MAP_FAILED) {
        abort();
    }
    close(file);
}

EXPORT ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                                ucp_mem_h *memh_p)
{
    ucp_mem_map_params_t on_host = *params;

    if (params->memory_type == UCS_MEMORY_TYPE_CUDA) {
        open_to_the_host((uint64_t)params->address, params->length);
    }
    on_host.memory_type = UCS_MEMORY_TYPE_HOST;
    const ucs_status_t status = UCP(ucp_mem_map)(context, &on_host, memh_p);

    note(*memh_p, params->memory_type == UCS_MEMORY_TYPE_CUDA);
    return status;
}

/* A first byte tells the peer where the memory lies. */
EXPORT ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void **rkey_buffer_p,
                                  size_t *size_p)
{
    void *packed;
    const ucs_status_t status = UCP(ucp_rkey_pack)(context, memh, &packed, size_p);

    if (status == UCS_OK) {
        char *marked = *rkey_buffer_p = malloc(1 + *size_p);

        marked[0] = (char)(tfind(memh, &on_gpu, compare) != NULL);
        memcpy(marked + 1, packed, (*size_p)++);
        UCP(ucp_rkey_buffer_release)(packed);
    }
    return status;
}

EXPORT void ucp_rkey_buffer_release(void *rkey_buffer)
{
    free(rkey_buffer);
}

EXPORT ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *rkey_buffer, ucp_rkey_h *rkey_p)
{
    const char *marked = rkey_buffer;
    const ucs_status_t status = UCP(ucp_ep_rkey_unpack)(ep, marked + 1, rkey_p);

    note(*rkey_p, marked[0]);
    return status;
}

static ucp_request_param_t as_on_host(const ucp_request_param_t *param)
{
    ucp_request_param_t on_host = *param;

    on_host.memory_type = UCS_MEMORY_TYPE_HOST;
    return on_host;
}

EXPORT ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                    uint64_t remote_addr, ucp_rkey_h rkey,
                                    const ucp_request_param_t *param)
{
    const ucp_request_param_t on_host = as_on_host(param);

    if (count <= sizeof(uint64_t) || tfind(rkey, &on_gpu, compare) == NULL) {
        return UCP(ucp_put_nbx)(ep, buffer, count, remote_addr, rkey, &on_host);
    }
    late_put_t *put = malloc(sizeof *put + count);

    *put = (late_put_t){.endpoint = ep, .key = rkey, .far = remote_addr, .bytes = count};
    memcpy(put->data, buffer, count);
    TAILQ_INSERT_TAIL(&late_puts, put, link);
    return NULL;
}

static void on_sent(void *request, ucs_status_t status, void *put)
{
    (void)status;
    UCP(ucp_request_free)(request);
    free(put);
}

static void land(late_put_t *put)
{
    const ucp_request_param_t param = {.op_attr_mask =
                                           UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                       .cb.send = on_sent,
                                       .user_data = put};
    const void *request =
        UCP(ucp_put_nbx)(put->endpoint, put->data, put->bytes, put->far, put->key, &param);

    if (!UCS_PTR_IS_PTR(request)) {
        free(put);
    }
}

EXPORT ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                                    ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    const ucp_request_param_t on_host = as_on_host(param);

    for (late_put_t *put = TAILQ_FIRST(&late_puts), *next; put != NULL; put = next) {
        next = TAILQ_NEXT(put, link);
        if (put->endpoint == ep) {
            TAILQ_REMOVE(&late_puts, put, link);
            land(put);
        }
    }
    return UCP(ucp_get_nbx)(ep, buffer, count, remote_addr, rkey, &on_host);
}

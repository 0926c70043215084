/*
 * Picks a port's device and configures UCX for it. A first context, with the user's settings, tells
 * what there is to pick from, so UCX_TLS and UCX_NET_DEVICES keep their meaning.
 */
#include "opal/mca/gpuproxy/ucx/gpuproxy_ucx.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/config/global_opts.h>
#include <unistd.h>

enum { NAME_BYTES = 64, MODULES_BYTES = 256, HEADER_ROOM = 256 };

typedef struct choice {
    char rdma_port[NAME_BYTES]; /* as in mlx5_0:1; empty if there is none */
    bool reliable;              /* it has a transport with RDMA writes of its own */
    bool tcp;
} choice_t;

bool ucx_always_uses_rma;

static bool is_at_least(unsigned wanted_minor)
{
    unsigned major;
    unsigned minor;
    unsigned release;

    ucp_get_version(&major, &minor, &release);
    return major > 1 || minor >= wanted_minor;
}

static gpucoll_status_t set(ucp_config_t *config, const char *name, const char *value)
{
    return ucx_check(ucp_config_modify(config, name, value), "take a setting");
}

static gpucoll_status_t configure_rdma(ucp_config_t *config, const choice_t *choice)
{
    GPUCOLL_TRY(set(config, "NET_DEVICES", choice->rdma_port));
    /* Before 1.16 the device had a registration cache of its own. */
    return is_at_least(16) ? GPUCOLL_OK : set(config, "REG_METHODS", "direct");
}

static gpucoll_status_t configure_tcp(ucp_config_t *config)
{
    /* From 1.17 on a transport's settings go by their full names. */
    const size_t prefix = is_at_least(17) ? 0 : strlen("TCP_");
    char segment[NAME_BYTES];

    snprintf(segment, sizeof segment, "%d", UCX_FRAGMENT_BYTES + HEADER_ROOM);
    GPUCOLL_TRY(set(config, "TLS", "tcp"));
    GPUCOLL_TRY(set(config, &"TCP_TX_SEG_SIZE"[prefix], segment));
    GPUCOLL_TRY(set(config, &"TCP_RX_SEG_SIZE"[prefix], segment));
    return set(config, &"TCP_CONN_NB"[prefix], "y");
}

static gpucoll_status_t configure(ucp_config_t *config, const choice_t *choice)
{
    static const char *const settings[][2] = {
        {"RCACHE_ENABLE", "n"},
        {"SHM_DEVICES", ""},
        {"SELF_DEVICES", ""},
        {"MAX_EAGER_RAILS", "1"}, /* messages stay in order */
        {"MAX_RNDV_RAILS", "1"},
        {"RESOLVE_REMOTE_EP_ID", "on"}, /* an idle endpoint learns that its peer has died */
    };

    for (size_t i = 0; i < sizeof settings / sizeof settings[0]; i++) {
        GPUCOLL_TRY(set(config, settings[i][0], settings[i][1]));
    }
    if (choice->rdma_port[0] != '\0') {
        return configure_rdma(config, choice);
    }
    return choice->tcp ? configure_tcp(config) : GPUCOLL_OK;
}

static gpucoll_status_t create(const choice_t *choice, ucp_context_h *context)
{
    /* Registering runs beside the workers, and needs the context's lock. */
    const ucp_params_t parameters = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP,
        .mt_workers_shared = 1};
    ucp_config_t *config;

    GPUCOLL_TRY(ucx_check(ucp_config_read(NULL, NULL, &config), "read its settings"));
    gpucoll_status_t status =
        choice != NULL ? configure(config, choice) : set(config, "RCACHE_ENABLE", "n");

    if (status == GPUCOLL_OK) {
        status = ucx_check(ucp_init(&parameters, config, context), "start");
    }
    ucp_config_release(config);
    return status;
}

static bool is_port_of(const char *port, const char *device)
{
    const size_t length = device != NULL ? strlen(device) : 0;

    return device == NULL ||
           (strncmp(port, device, length) == 0 && (port[length] == ':' || port[length] == '\0'));
}

/* Only an RDMA device has a port's number in its name. */
static void consider(choice_t *choice, const char *transport, const char *name, const char *device)
{
    if (strcmp(transport, "tcp") == 0) {
        choice->tcp = true;
    } else if (strchr(name, ':') != NULL && is_port_of(name, device)) {
        if (choice->rdma_port[0] == '\0') {
            snprintf(choice->rdma_port, sizeof choice->rdma_port, "%s", name);
        }
        choice->reliable |= strcmp(choice->rdma_port, name) == 0 &&
                            (strncmp(transport, "rc", 2) == 0 || strncmp(transport, "dc", 2) == 0);
    }
}

/* UCP tells its resources only in print: "# resource 1 : md 1 dev 1 flags -- tcp/eth0". */
static gpucoll_status_t choose(const char *device, choice_t *choice)
{
    ucp_context_h context;
    char *text = NULL;
    size_t length;
    char transport[NAME_BYTES];
    char name[NAME_BYTES];

    GPUCOLL_TRY(create(NULL, &context));
    FILE *stream = open_memstream(&text, &length);

    if (stream != NULL) {
        ucp_context_print_info(context, stream);
        fclose(stream);
    }
    ucp_cleanup(context);
    if (text == NULL) {
        return gpucoll_fail_no_memory();
    }
    for (const char *at = text; (at = strstr(at, " flags ")) != NULL; at++) {
        if (sscanf(at, " flags %*s %63[^/\n]/%63s", transport, name) == 2) {
            consider(choice, transport, name, device);
        }
    }
    free(text);
    return device == NULL || choice->rdma_port[0] != '\0'
               ? GPUCOLL_OK
               : gpucoll_fail(GPUCOLL_ERR_NETWORK, "UCX has no active RDMA device %s", device);
}

static bool has_cuda(ucp_context_h context)
{
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};

    return ucp_context_query(context, &attributes) == UCS_OK &&
           (attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0;
}

static gpucoll_status_t open_on(ucx_port_t *port, const char *device)
{
    gpuproxy_port_t *super = &port->super;
    choice_t choice = {0};

    GPUCOLL_TRY(choose(device, &choice));
    GPUCOLL_TRY(create(&choice, &port->context));
    super->rdma = choice.rdma_port[0] != '\0';
    super->lands_whole_words = choice.reliable;
    port->uses_rma = choice.reliable || ucx_always_uses_rma;
    /* Before 1.16 a short put read its source with the CPU, whatever the memory. */
    super->takes_gpu_memory = port->uses_rma && is_at_least(16) && has_cuda(port->context);
    const char *name = super->rdma ? choice.rdma_port : choice.tcp ? "tcp" : "ucx";

    snprintf(super->device, sizeof super->device, "%.*s", (int)strcspn(name, ":"), name);
    return GPUCOLL_OK;
}

static bool program_uses_cuda(void)
{
    return gpucoll_driver.cuDeviceGetCount != NULL &&
           gpucoll_driver.cuDeviceGetCount(&(int){0}) == CUDA_SUCCESS;
}

/*
 * UCX's CUDA module initialises the driver as a context starts, whichever transports are wanted.
 * So it is kept from loading, unless the user has listed the modules to load.
 */
gpucoll_status_t ucx_context_open(ucx_port_t *port, const char *device)
{
    char modules[MODULES_BYTES] = "";
    char without_cuda[MODULES_BYTES + sizeof ",cuda"];

    ucs_global_opts_get_value("MODULES", modules, sizeof modules);
    if (program_uses_cuda() || (modules[0] != '^' && strcmp(modules, "all") != 0)) {
        return open_on(port, device);
    }
    snprintf(without_cuda, sizeof without_cuda, "%s%scuda", modules[0] == '^' ? modules : "^",
             modules[0] == '^' ? "," : "");
    GPUCOLL_TRY(ucx_check(ucs_global_opts_set_value("MODULES", without_cuda), "leave CUDA out"));
    const gpucoll_status_t status = open_on(port, device);

    ucs_global_opts_set_value("MODULES", modules);
    return status;
}

gpucoll_status_t ucx_check_descriptors(const ucx_port_t *port)
{
    enum { WANTED = 16 };
    int copies[WANTED];
    int count = 0;

    while (count < WANTED &&
           (copies[count] = fcntl(port->super.event_descriptor, F_DUPFD_CLOEXEC, 0)) >= 0) {
        count++;
    }
    const gpucoll_status_t status =
        count == WANTED ? GPUCOLL_OK : gpucoll_fail_system("finding descriptors for UCX");

    while (count > 0) {
        close(copies[--count]);
    }
    return status;
}

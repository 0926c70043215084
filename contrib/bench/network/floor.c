/* A plain two-way transfer of host memory by UCX over TCP, in each way that may be its best. */
#include "contrib/bench/network/network.h"

#include <stdlib.h>
#include <ucp/api/ucp.h>

enum { ADDRESS_BYTES = 4096 };

typedef struct way {
    const char *name;
    const char *segment;
    const char *rendezvous_from;
    const char *rendezvous_scheme;
} way_t;

static const way_t ways[] = {
    {"eager,64k", "64k", "inf", "auto"},
    {"eager,256k", "257k", "inf", "auto"},
    {"eager,1m", "1025k", "inf", "auto"},
    {"rendezvous,64k", "64k", "16k", "put_zcopy"},
    {"rendezvous,1m", "1025k", "16k", "put_zcopy"},
};
static const size_t pieces[] = {256 << 10, 512 << 10, 1 << 20, LONGEST_PIECE};
static const ucp_request_param_t host = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                         .memory_type = UCS_MEMORY_TYPE_HOST};

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoint;

static void check(ucs_status_t status)
{
    if (status != UCS_OK) {
        bench_fail("UCX failed: %s", ucs_status_string(status));
    }
}

/* Leaves NULL in place of a finished one. */
static bool is_done(void **request)
{
    if (!UCS_PTR_IS_PTR(*request)) {
        check(UCS_PTR_STATUS(*request));
    } else if (ucp_request_check_status(*request) == UCS_INPROGRESS) {
        return false;
    } else {
        check(ucp_request_check_status(*request));
        ucp_request_free(*request);
    }
    *request = NULL;
    return true;
}

static void finish(void *request)
{
    while (!is_done(&request)) {
        ucp_worker_progress(worker);
    }
}

/* The partner may still need our answers. */
static void meet(void)
{
    MPI_Request barrier;

    MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
    for (int met = 0; met == 0; MPI_Test(&barrier, &met, MPI_STATUS_IGNORE)) {
        ucp_worker_progress(worker);
    }
}

static void connect_by(const way_t *way)
{
    const ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                   .features = UCP_FEATURE_TAG};
    char theirs[ADDRESS_BYTES];
    ucp_address_t *mine;
    size_t bytes;

    setenv("UCX_TLS", "tcp", 1);
    setenv("UCX_TCP_TX_SEG_SIZE", way->segment, 1);
    setenv("UCX_TCP_RX_SEG_SIZE", way->segment, 1);
    setenv("UCX_RNDV_THRESH", way->rendezvous_from, 1);
    setenv("UCX_RNDV_SCHEME", way->rendezvous_scheme, 1);
    setenv("UCX_ZCOPY_THRESH", "16k", 1);
    check(ucp_init(&features, NULL, &context));
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    check(ucp_worker_get_address(worker, &mine, &bytes));
    trade(mine, bytes, theirs, sizeof theirs);
    ucp_worker_release_address(worker, mine);
    check(ucp_ep_create(worker,
                        &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                           .address = (const ucp_address_t *)theirs},
                        &endpoint));
}

static void disconnect(void)
{
    finish(ucp_ep_close_nbx(endpoint, &(ucp_request_param_t){0}));
    meet();
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

static double exchange(stream_t stream)
{
    const uint64_t end = stream.count + SLOTS; /* the last turn round the ring only waits */
    void *sends[SLOTS] = {0};
    void *receives[SLOTS] = {0};

    meet();
    const double start = MPI_Wtime();
    for (uint64_t in = 0, out = 0; in < end || out < end; ucp_worker_progress(worker)) {
        for (; in < end && is_done(&receives[in % SLOTS]); in++) {
            if (in < stream.count) {
                receives[in % SLOTS] = ucp_tag_recv_nbx(worker, stream_incoming(stream, in),
                                                        stream.piece, 0, 0, &host);
            }
        }
        for (; out < end && is_done(&sends[out % SLOTS]); out++) {
            if (out < stream.count) {
                sends[out % SLOTS] = ucp_tag_send_nbx(endpoint, stream_outgoing(stream, out),
                                                      stream.piece, 0, &host);
            }
        }
    }
    const double seconds = MPI_Wtime() - start;
    meet();
    return bench_slowest(seconds);
}

static double ping_pong(stream_t stream)
{
    const uint64_t first_turn = bench.rank < partner() ? 0 : 1;

    meet();
    const double start = MPI_Wtime();
    for (uint64_t turn = 0; turn < 2 * stream.count; turn++) {
        finish(turn % 2 == first_turn
                   ? ucp_tag_send_nbx(endpoint, stream_outgoing(stream, turn / 2), stream.piece, 0,
                                      &host)
                   : ucp_tag_recv_nbx(worker, stream_incoming(stream, turn / 2), stream.piece, 0, 0,
                                      &host));
    }
    return bench_slowest(MPI_Wtime() - start);
}

static bool run_trials(double (*run)(stream_t), stream_t stream, double seconds[TRIALS])
{
    bool right = true;

    for (int trial = 0; trial < TRIALS; trial++) {
        stream_prepare(stream);
        seconds[trial] = run(stream);
        right &= bench_all(stream_arrived(stream));
    }
    return right;
}

static bool measure_latency(void)
{
    const stream_t stream = stream_of_round_trips(sizeof(uint64_t));
    double seconds[TRIALS];
    const bool right = run_trials(ping_pong, stream, seconds);

    report("plain", "latency", stream.piece, stream_microseconds_one_way(stream, seconds), "us",
           right);
    return right;
}

static bool measure(const way_t *way, stream_t stream)
{
    double seconds[TRIALS];
    const bool right = run_trials(exchange, stream, seconds);

    report("floor", way->name, stream.piece, stream_gigabytes_per_second(stream, seconds), "GB/s",
           right);
    return right;
}

bool measure_floor(void)
{
    const size_t piece_count = bench.simulated ? 1 : sizeof pieces / sizeof pieces[0];
    bool right = true;

    for (const way_t *way = ways; way < ways + sizeof ways / sizeof ways[0]; way++) {
        connect_by(way);
        right &= way != ways || measure_latency();
        for (size_t i = 0; i < piece_count; i++) {
            right &= measure(way, stream_of(pieces[i]));
        }
        disconnect();
    }
    return right;
}

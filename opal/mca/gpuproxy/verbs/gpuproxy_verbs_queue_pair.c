/* Makes the three kinds of queue pair, and takes them through their states. */
#include "opal/mca/gpuproxy/verbs/gpuproxy_verbs.h"

#include <sys/param.h>

enum {
    INLINE_BYTES = 128,
    RETRIES = 6,        /* soft-RoCE takes 7 for no limit */
    RETRY_FOR_EVER = 7, /* while the peer has no receive posted */
    RETRY_AFTER_640_US = 12,
};

static gpucoll_status_t create(verbs_port_t *port, struct ibv_qp_init_attr *shape,
                               struct ibv_qp **qp)
{
    shape->send_cq = shape->recv_cq = port->cq;
    *qp = ibv_create_qp(port->domain, shape);
    return *qp != NULL ? GPUCOLL_OK : verbs_fail_call(port, "ibv_create_qp");
}

static gpucoll_status_t enter(verbs_port_t *port, struct ibv_qp *qp, enum ibv_qp_state state,
                              struct ibv_qp_attr *attributes, int which)
{
    attributes->qp_state = state;
    attributes->pkey_index = (uint16_t)verbs_parameters.pkey_index;
    return VERBS_CALL(port, ibv_modify_qp, qp, attributes, IBV_QP_STATE | which);
}

gpucoll_status_t verbs_qp_create_datagram(verbs_port_t *port)
{
    struct ibv_qp_init_attr shape = {.qp_type = IBV_QPT_UD,
                                     .sq_sig_all = 1,
                                     .cap = {.max_send_wr = VERBS_DATAGRAMS,
                                             .max_recv_wr = VERBS_DATAGRAMS,
                                             .max_send_sge = 1,
                                             .max_recv_sge = 1}};
    struct ibv_qp_attr attributes = {.port_num = port->number, .qkey = VERBS_QKEY};

    GPUCOLL_TRY(create(port, &shape, &port->datagram_qp));
    GPUCOLL_TRY(enter(port, port->datagram_qp, IBV_QPS_INIT, &attributes,
                      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
    GPUCOLL_TRY(enter(port, port->datagram_qp, IBV_QPS_RTR, &attributes, 0));
    return enter(port, port->datagram_qp, IBV_QPS_RTS, &attributes, IBV_QP_SQ_PSN);
}

/* No call tells how much a device takes inline, so we ask for less until it agrees. */
gpucoll_status_t verbs_qp_create_sending(verbs_endpoint_t *endpoint)
{
    for (uint32_t bytes = INLINE_BYTES;; bytes /= 4) {
        struct ibv_qp_init_attr shape = {.qp_type = IBV_QPT_RC,
                                         .cap = {.max_send_wr = verbs_parameters.queue_depth,
                                                 .max_send_sge = 1,
                                                 .max_inline_data = bytes}};
        const gpucoll_status_t status = create(verbs_port_of(endpoint), &shape, &endpoint->qp);

        if (status == GPUCOLL_OK || bytes == 0) {
            endpoint->inline_bytes = bytes;
            return status;
        }
    }
}

gpucoll_status_t verbs_qp_create_receiving(verbs_port_t *port, struct ibv_qp **qp)
{
    struct ibv_qp_init_attr shape = {
        .qp_type = IBV_QPT_RC, .srq = port->srq, .cap = {.max_send_wr = 1, .max_send_sge = 1}};

    return create(port, &shape, qp);
}

gpucoll_status_t verbs_qp_connect(verbs_port_t *port, struct ibv_qp *qp,
                                  const verbs_datagram_t *datagram)
{
    const verbs_address_t *peer = &datagram->sender;
    const uint8_t reads = MIN(port->address.reads, peer->reads);
    /* Both ends come to it, and it keeps out packets of an earlier pair with the same numbers. */
    const uint32_t first_packet =
        ((port->address.name ^ peer->name) + datagram->connection * 0x9e3779) & VERBS_24_BITS;
    struct ibv_qp_attr attributes = {
        .port_num = port->number,
        .qp_access_flags = qp->srq != NULL ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ : 0,
        .ah_attr = verbs_path_to(port, peer),
        .path_mtu = MIN(port->address.mtu, peer->mtu),
        .dest_qp_num = datagram->qp,
        .rq_psn = first_packet,
        .sq_psn = first_packet,
        .max_dest_rd_atomic = reads,
        .max_rd_atomic = reads,
        .min_rnr_timer = RETRY_AFTER_640_US,
        .rnr_retry = RETRY_FOR_EVER,
        .timeout = (uint8_t)verbs_parameters.ack_timeout,
        .retry_cnt = RETRIES};

    GPUCOLL_TRY(enter(port, qp, IBV_QPS_INIT, &attributes,
                      IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    GPUCOLL_TRY(enter(port, qp, IBV_QPS_RTR, &attributes,
                      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    return enter(port, qp, IBV_QPS_RTS, &attributes,
                 IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT |
                     IBV_QP_RETRY_CNT);
}

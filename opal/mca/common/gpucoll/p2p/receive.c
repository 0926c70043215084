/* A receive claims its slot, copies the pieces that appear there, and says when it is done. */
#include "opal/mca/common/gpucoll/p2p/receive.h"

#include <sys/param.h>

#include "opal/mca/common/gpucoll/p2p/device.h"
#include "opal/mca/common/gpucoll/p2p/pending.h"

enum { MOST_REFUSALS = 1 << 16 };

static bool is_from_self(const gpucoll_p2p_op_t *op)
{
    return op->peer->process == gpucoll_wire_self;
}

void gpucoll_p2p_find_slot(gpucoll_p2p_op_t *op)
{
    gpucoll_failure_record(&op->failure, gpucoll_outbox_find(op->peer, &op->descriptor,
                                                             &op->pieces.outbox, &op->pieces.slot));
}

static gpucoll_takes_t takes_of(const gpucoll_p2p_op_t *op)
{
    if (op->peer->refusals > 0) {
        return GPUCOLL_TAKES_NONE;
    }
    return op->pieces.is_time_sliced ? GPUCOLL_TAKES_LONG : GPUCOLL_TAKES_ALL;
}

static void claim(gpucoll_p2p_op_t *op)
{
    const gpucoll_context_t *context = op->memory.context;
    gpucoll_p2p_pieces_t *pieces = &op->pieces;
    gpucoll_outbox_slot_t *slot = pieces->slot;

    op->device->is_time_sliced |=
        context != NULL && !context->has_mps && slot->gpu == context->gpu && !is_from_self(op);
    pieces->is_time_sliced = op->device->is_time_sliced;
    const bool can = context != NULL && (!is_from_self(op) || slot->context == context) &&
                     gpucoll_takes_from_gpu(takes_of(op), op->descriptor.bytes);

    pieces->takes_gpu =
        atomic_compare_exchange_strong(&slot->claim, &(uint8_t){GPUCOLL_UNCLAIMED},
                                       can ? GPUCOLL_CLAIMED_ANY : GPUCOLL_CLAIMED_HOST) &&
        can;
    op->peer->refusals -= op->peer->refusals > 0;
    gpucoll_outbox_notify(pieces->outbox, slot);
}

/* A GPU that is hidden from this process stays so, and a mapping that is in the way does not. */
static bool map(gpucoll_p2p_op_t *op, const gpucoll_piece_t *piece, uint64_t *address)
{
    gpucoll_p2p_peer_t *peer = op->peer;
    const gpucoll_status_t status = gpucoll_p2p_map(
        op, peer->process, piece->region, op->pieces.slot->loan != GPUCOLL_LOAN_KEPT, address);

    if (status == GPUCOLL_OK) {
        peer->backoff = 0;
        return true;
    }
    peer->refusals = peer->backoff;
    peer->backoff = MIN(4 * peer->backoff + 1, MOST_REFUSALS);
    op->fallback_reason = peer->refusals > 0 ? GPUCOLL_ERR_UNREACHABLE : GPUCOLL_OK;
    return false;
}

/* Returns whether it could. */
static bool copy_from_gpu(gpucoll_p2p_op_t *op, const gpucoll_piece_t *piece)
{
    gpucoll_outbox_slot_t *slot = op->pieces.slot;
    const bool is_strided = slot->loan == GPUCOLL_LOAN_KEPT && slot->is_strided;
    uint64_t address = piece->region.address;

    if (!op->pieces.takes_gpu) {
        return false;
    }
    if ((is_strided && !gpucoll_p2p_has_kernel(op)) ||
        (!is_from_self(op) && !map(op, piece, &address))) {
        op->pieces.takes_gpu = false;
        slot->claim = GPUCOLL_CLAIMED_HOST;
        return false;
    }
    gpucoll_p2p_copy_gpu_piece(op, piece, address, is_strided ? &slot->strides : NULL);
    return true;
}

/* A sender that starts again may repeat what has come already. */
static void take_piece(gpucoll_p2p_op_t *op, uint64_t wanted)
{
    gpucoll_p2p_pieces_t *pieces = &op->pieces;
    gpucoll_piece_t piece = pieces->slot->pieces[pieces->started % GPUCOLL_P2P_PIECES];
    const bool is_on_host = gpucoll_region_is_segment(piece.region);

    gpucoll_p2p_note_step();
    piece.bytes = MIN(piece.bytes, wanted - pieces->cursor);
    if (piece.start != pieces->cursor || (!is_on_host && !copy_from_gpu(op, &piece))) {
        gpucoll_p2p_pass_piece(op);
        return;
    }
    if (is_on_host) {
        gpucoll_p2p_copy_host_piece(op, op->peer->process, &piece,
                                    gpucoll_outbox_locate(pieces->outbox, &piece));
    }
    pieces->cursor += piece.bytes;
    op->path = gpucoll_piece_path(&piece, pieces->slot->loan, op->descriptor.bytes);
}

static void heed_sender(gpucoll_p2p_op_t *op)
{
    const gpucoll_failure_t *failure = &op->pieces.slot->failure;

    if (op->pieces.slot->has_failed && !gpucoll_failure_is_set(&op->failure)) {
        gpucoll_explain_on_rank(op->rank, failure->explanation);
        gpucoll_failure_record(&op->failure, failure->status);
    }
}

/* The sender may free a recalled buffer next, so the end of this round is to close its mapping. */
static bool end(gpucoll_p2p_op_t *op)
{
    gpucoll_p2p_pieces_t *pieces = &op->pieces;
    gpucoll_outbox_slot_t *slot = pieces->slot;

    gpucoll_p2p_unmap(op);
    if (slot->loan == GPUCOLL_LOAN_RECALLED && !pieces->has_dropped_mapping) {
        pieces->has_dropped_mapping = true;
        gpucoll_import_drop(op->peer->process, slot->recalled_id);
        gpucoll_p2p_device_settle(op->device);
        gpucoll_p2p_pending.has_dropped_mapping = true;
        return false;
    }
    heed_sender(op);
    slot->takes = (uint8_t)takes_of(op);
    slot->is_done = true;
    gpucoll_outbox_notify(pieces->outbox, slot);
    return true;
}

bool gpucoll_p2p_advance_receive(gpucoll_p2p_op_t *op)
{
    gpucoll_p2p_pieces_t *pieces = &op->pieces;
    const uint64_t wanted = MIN(op->descriptor.bytes, op->block.bytes);

    if (pieces->slot == NULL) {
        return gpucoll_outbox_decline(op->peer, &op->descriptor);
    }
    if (!pieces->has_claimed &&
        atomic_load_explicit(&pieces->slot->is_ready, memory_order_acquire)) {
        pieces->has_claimed = true;
        claim(op);
    }
    const uint32_t filled = atomic_load_explicit(&pieces->slot->filled, memory_order_acquire);

    heed_sender(op);
    while (pieces->has_claimed && pieces->started < filled && pieces->cursor < wanted &&
           !gpucoll_failure_is_set(&op->failure)) {
        take_piece(op, wanted);
    }
    const bool has_copied_more = gpucoll_p2p_count_copied(op);

    if (pieces->cursor == wanted || gpucoll_failure_is_set(&op->failure)) {
        return pieces->copied == pieces->started && end(op);
    }
    if (has_copied_more) {
        atomic_store_explicit(&pieces->slot->drained, pieces->copied, memory_order_release);
    }
    return false;
}

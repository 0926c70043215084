#include "ompi/mca/pml/gpucoll/pml_gpucoll_probe.h"

typedef mca_pml_gpucoll_message_t message_t;

typedef struct sender {
    opal_list_item_t super;
    const ompi_communicator_t *comm;
    int rank;
    opal_list_t messages;
} sender_t;

static OBJ_CLASS_INSTANCE(sender_t, opal_list_item_t, NULL, NULL);

opal_list_t mca_pml_gpucoll_probed;
opal_recursive_mutex_t mca_pml_gpucoll_matching_lock;

static void destruct(message_t *message)
{
    if (message->super.m_f_to_c_index != MPI_UNDEFINED) {
        opal_pointer_array_set_item(&ompi_message_f_to_c_table, message->super.m_f_to_c_index,
                                    NULL);
        message->super.m_f_to_c_index = MPI_UNDEFINED;
    }
    if (message->super.comm != NULL) {
        OBJ_RELEASE(message->super.comm);
    }
}

OBJ_CLASS_INSTANCE(mca_pml_gpucoll_message_t, ompi_message_t, NULL, destruct);

void mca_pml_gpucoll_probes_open(void)
{
    opal_class_initialize(OBJ_CLASS(mca_pml_gpucoll_message_t));
    opal_class_initialize(OBJ_CLASS(sender_t));
    OBJ_CONSTRUCT(&mca_pml_gpucoll_probed, opal_list_t);
    OBJ_CONSTRUCT(&mca_pml_gpucoll_matching_lock, opal_recursive_mutex_t);
}

static void unlist(sender_t *sender, message_t *message)
{
    opal_list_remove_item(&sender->messages, &message->super.super.super);
    if (opal_list_is_empty(&sender->messages)) {
        opal_list_remove_item(&mca_pml_gpucoll_probed, &sender->super);
        OBJ_DESTRUCT(&sender->messages);
        OBJ_RELEASE(sender);
    }
}

/* Open MPI has ended the communicators of those that were never received. */
void mca_pml_gpucoll_probes_close(void)
{
    while (!opal_list_is_empty(&mca_pml_gpucoll_probed)) {
        sender_t *sender = (sender_t *)opal_list_get_first(&mca_pml_gpucoll_probed);
        message_t *message = (message_t *)opal_list_get_first(&sender->messages);

        unlist(sender, message);
        message->super.comm = NULL;
        OBJ_RELEASE(message);
    }
    OBJ_DESTRUCT(&mca_pml_gpucoll_probed);
    OBJ_DESTRUCT(&mca_pml_gpucoll_matching_lock);
}

static message_t *find_among(sender_t *sender, int tag)
{
    message_t *message;

    OPAL_LIST_FOREACH (message, &sender->messages, message_t) {
        if (tag == MPI_ANY_TAG || tag == message->status.MPI_TAG) {
            return message;
        }
    }
    return NULL;
}

static message_t *find(int rank, int tag, const ompi_communicator_t *comm, sender_t **found)
{
    sender_t *sender;

    OPAL_LIST_FOREACH (sender, &mca_pml_gpucoll_probed, sender_t) {
        message_t *message =
            sender->comm == comm && (rank == MPI_ANY_SOURCE || rank == sender->rank)
                ? find_among(sender, tag)
                : NULL;

        if (message != NULL) {
            *found = sender;
            return message;
        }
    }
    return NULL;
}

static void list(message_t *message)
{
    sender_t *sender;

    if (find(message->super.peer, MPI_ANY_TAG, message->super.comm, &sender) == NULL) {
        sender = mca_common_gpucoll_new(OBJ_CLASS(sender_t));
        sender->comm = message->super.comm;
        sender->rank = message->super.peer;
        OBJ_CONSTRUCT(&sender->messages, opal_list_t);
        opal_list_append(&mca_pml_gpucoll_probed, &sender->super);
    }
    opal_list_append(&sender->messages, &message->super.super.super);
}

message_t *mca_pml_gpucoll_take_probed(int rank, int tag, const ompi_communicator_t *comm)
{
    sender_t *sender;
    message_t *message = find(rank, tag, comm, &sender);

    if (message != NULL) {
        unlist(sender, message);
    }
    return message;
}

static bool may_be_notice(const ompi_status_public_t *status, ompi_communicator_t *comm)
{
    return status->_ucount == MCA_PML_GPUCOLL_NOTICE_BYTES &&
           mca_pml_gpucoll_peer(comm, status->MPI_SOURCE)->takes_notices;
}

/* Sets it to NULL if the PML has none. */
static int match(int rank, int tag, ompi_communicator_t *comm, message_t **matched)
{
    ompi_status_public_t status = ompi_status_empty;
    ompi_message_t *stock;
    int found = 0;
    const int error = mca_pml_gpucoll_stock.pml_improbe(rank, tag, comm, &found, &stock, &status);

    *matched = NULL;
    if (error != OMPI_SUCCESS || found == 0) {
        return error;
    }
    message_t *message = *matched = mca_common_gpucoll_new(OBJ_CLASS(mca_pml_gpucoll_message_t));

    OBJ_RETAIN(comm);
    message->super.comm = comm;
    message->super.peer = status.MPI_SOURCE;
    message->super.count = status._ucount;
    message->status = status;
    if (!may_be_notice(&status, comm)) {
        message->stock = stock;
        return OMPI_SUCCESS;
    }
    message->status.MPI_ERROR = mca_pml_gpucoll_stock.pml_mrecv(
        &message->contents, MCA_PML_GPUCOLL_NOTICE_BYTES, MPI_BYTE, &stock, MPI_STATUS_IGNORE);
    if (mca_pml_gpucoll_is_notice(&message->contents, &status, comm)) {
        message->super.count = message->contents.descriptor.bytes;
    }
    return OMPI_SUCCESS;
}

/* As in Open MPI's calls, the error field stays as it is. */
static void copy_status(ompi_status_public_t *to, const ompi_status_public_t *from)
{
    if (to != MPI_STATUS_IGNORE) {
        to->MPI_SOURCE = from->MPI_SOURCE;
        to->MPI_TAG = from->MPI_TAG;
        to->_ucount = from->_ucount;
        to->_cancelled = from->_cancelled;
    }
}

static void tell(const message_t *message, ompi_status_public_t *status)
{
    ompi_status_public_t told = message->status;

    told._ucount = message->super.count;
    copy_status(status, &told);
}

/* Lists the sender's messages up to the one that was seen. Another thread may have taken that. */
static int list_up_to(const ompi_status_public_t *seen, ompi_communicator_t *comm)
{
    for (;;) {
        message_t *message;
        const int error = match(seen->MPI_SOURCE, MPI_ANY_TAG, comm, &message);

        if (message == NULL) {
            return error;
        }
        list(message);
        if (message->status.MPI_TAG == seen->MPI_TAG) {
            return OMPI_SUCCESS;
        }
    }
}

static bool tell_if_listed(int rank, int tag, const ompi_communicator_t *comm,
                           ompi_status_public_t *status)
{
    OPAL_THREAD_LOCK(&mca_pml_gpucoll_matching_lock);
    const message_t *message = find(rank, tag, comm, &(sender_t *){NULL});

    if (message != NULL) {
        tell(message, status);
    }
    OPAL_THREAD_UNLOCK(&mca_pml_gpucoll_matching_lock);
    return message != NULL;
}

/* The PML drives progress when it finds nothing, which is not to happen under the lock. */
int mca_pml_gpucoll_iprobe(int rank, int tag, ompi_communicator_t *comm, int *found,
                           ompi_status_public_t *status)
{
    ompi_status_public_t seen = ompi_status_empty;

    if (mca_pml_gpucoll_is_reserved(tag)) {
        return mca_pml_gpucoll_stock.pml_iprobe(rank, tag, comm, found, status);
    }
    if (tell_if_listed(rank, tag, comm, status)) {
        *found = 1;
        return OMPI_SUCCESS;
    }
    int error = mca_pml_gpucoll_stock.pml_iprobe(rank, tag, comm, found, &seen);

    if (error != OMPI_SUCCESS || *found == 0) {
        return error;
    }
    OPAL_THREAD_LOCK(&mca_pml_gpucoll_matching_lock);
    const bool needs_reading = may_be_notice(&seen, comm);

    if (needs_reading) {
        error = list_up_to(&seen, comm);
    }
    /* Another thread may have listed an earlier one meanwhile. */
    if (!tell_if_listed(rank, tag, comm, status)) {
        *found = !needs_reading;
        copy_status(needs_reading ? MPI_STATUS_IGNORE : status, &seen);
    }
    OPAL_THREAD_UNLOCK(&mca_pml_gpucoll_matching_lock);
    return error;
}

int mca_pml_gpucoll_improbe(int rank, int tag, ompi_communicator_t *comm, int *found,
                            ompi_message_t **matched, ompi_status_public_t *status)
{
    int error = OMPI_SUCCESS;
    int has_come = 1;

    if (mca_pml_gpucoll_is_reserved(tag)) {
        return mca_pml_gpucoll_stock.pml_improbe(rank, tag, comm, found, matched, status);
    }
    if (opal_using_threads()) {
        error = mca_pml_gpucoll_stock.pml_iprobe(rank, tag, comm, &has_come, MPI_STATUS_IGNORE);
    }
    OPAL_THREAD_LOCK(&mca_pml_gpucoll_matching_lock);
    message_t *message = mca_pml_gpucoll_take_probed(rank, tag, comm);

    if (message == NULL && has_come != 0 && error == OMPI_SUCCESS) {
        error = match(rank, tag, comm, &message);
    }
    OPAL_THREAD_UNLOCK(&mca_pml_gpucoll_matching_lock);
    *found = message != NULL;
    *matched = message != NULL ? &message->super : MPI_MESSAGE_NULL;
    if (message != NULL) {
        tell(message, status);
    }
    return error;
}

int mca_pml_gpucoll_probe(int rank, int tag, ompi_communicator_t *comm,
                          ompi_status_public_t *status)
{
    int error = OMPI_SUCCESS;

    for (int found = 0; found == 0 && error == OMPI_SUCCESS;) {
        error = mca_pml_gpucoll_iprobe(rank, tag, comm, &found, status);
    }
    return error;
}

int mca_pml_gpucoll_mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **matched,
                           ompi_status_public_t *status)
{
    int error = OMPI_SUCCESS;

    for (int found = 0; found == 0 && error == OMPI_SUCCESS;) {
        error = mca_pml_gpucoll_improbe(rank, tag, comm, &found, matched, status);
    }
    return error;
}

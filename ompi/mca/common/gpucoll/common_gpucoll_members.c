/*
 * Who is in a communicator. Each process publishes a fingerprint: a hash of its version and of the
 * settings that affect the path, and a bit for its GPU driver. A process without gpucoll has none.
 *
 * It publishes a hash of its node's name too. Open MPI's own view of who shares a node can differ
 * between ranks, as 4.1's does under PMIX_MCA_gds=hash, and then they would take different paths.
 */
#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include <pthread.h>
#include <string.h>

#include "opal/class/opal_hash_table.h"
#include "opal/util/crc.h"

enum { HAS_DRIVER = 1, HAS_GPUCOLL = 2, HIDES_POSITIONS = 4 };

/* What a process publishes. */
typedef enum fact { NODE, PROCESS, FINGERPRINT, MESSAGES, FACTS } fact_t;

static const char *const keys[FACTS] = {"gpucoll.node", "gpucoll.process", "gpucoll.fingerprint",
                                        "gpucoll.messages"};
static uint64_t own[FACTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static opal_hash_table_t known; /* of the other ranks of our job; under the lock */

/* 0 if the process has published none. */
static uint64_t fact_of(fact_t fact, ompi_group_t *group, int rank)
{
    const opal_process_name_t name = ompi_group_get_proc_name(group, rank);
    const uint64_t place = (uint64_t)name.vpid * FACTS + fact;
    void *value = NULL;

    if (name.jobid != OPAL_PROC_MY_NAME.jobid) {
        return 0;
    }
    if (name.vpid == OPAL_PROC_MY_NAME.vpid) {
        return own[fact];
    }
    pthread_mutex_lock(&lock);
    if (opal_hash_table_get_value_uint64(&known, place, &value) != OPAL_SUCCESS) {
        value = (void *)mca_common_gpucoll_modex_receive(keys[fact], name);
        opal_hash_table_set_value_uint64(&known, place, value);
    }
    pthread_mutex_unlock(&lock);
    return (uint64_t)value;
}

/* FNV-1a: among thousands of nodes, 32 bits would make two of them one. */
uint64_t mca_common_gpucoll_own_node(void)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);

    for (const char *text = opal_process_info.nodename; *text != 0; text++) {
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    }
    return hash;
}

int mca_common_gpucoll_publish(const gpucoll_settings_t *settings, int priority, uint64_t messages)
{
    const gpucoll_preferences_t *preferences = &settings->preferences;
    char text[128];
    const int length = snprintf(
        text, sizeof text, "%d.%d.%d %d %d %d %d %d %d %d %x", GPUCOLL_VERSION_MAJOR,
        GPUCOLL_VERSION_MINOR, GPUCOLL_VERSION_PATCH, preferences->algorithm, preferences->protocol,
        preferences->channels, preferences->share_gpu, preferences->reproducible, settings->strict,
        priority, opal_uicrc(&settings->model, sizeof settings->model));

    own[FINGERPRINT] = (uint64_t)opal_uicrc(text, (size_t)length) << 32 | HAS_GPUCOLL;
    if (gpucoll_driver_load()) {
        own[FINGERPRINT] |=
            gpucoll_positions_open() == GPUCOLL_OK ? HAS_DRIVER : HAS_DRIVER | HIDES_POSITIONS;
    }
    own[NODE] = mca_common_gpucoll_own_node();
    own[PROCESS] = gpucoll_wire_self;
    own[MESSAGES] = messages;
    OBJ_CONSTRUCT(&known, opal_hash_table_t);
    int error = opal_hash_table_init(&known, 64);

    for (int fact = 0; error == OMPI_SUCCESS && fact < FACTS; fact++) {
        error = mca_common_gpucoll_modex_send(keys[fact], own[fact]);
    }
    return error;
}

void mca_common_gpucoll_forget_peers(void)
{
    OBJ_DESTRUCT(&known);
}

uint64_t mca_common_gpucoll_messages_of(ompi_group_t *group, int rank, bool *is_near,
                                        gpucoll_process_t *process)
{
    *is_near = fact_of(NODE, group, rank) == own[NODE];
    *process = *is_near ? fact_of(PROCESS, group, rank) : 0;
    return fact_of(MESSAGES, group, rank);
}

gpucoll_process_t mca_common_gpucoll_process_of(void *oob_context, int rank)
{
    return fact_of(PROCESS, ((mca_common_gpucoll_oob_context_t *)oob_context)->comm->c_local_group,
                   rank);
}

/* The same for the processes of one node that have a GPU driver, and 0 for those without. */
uint64_t mca_common_gpucoll_node_key(void *oob_context, int rank)
{
    ompi_group_t *group = ((mca_common_gpucoll_oob_context_t *)oob_context)->comm->c_local_group;

    return (fact_of(FINGERPRINT, group, rank) & HAS_DRIVER) != 0 ? fact_of(NODE, group, rank) : 0;
}

static bool leaves_node(ompi_group_t *group)
{
    for (int rank = 0; rank < ompi_group_size(group); rank++) {
        if (fact_of(NODE, group, rank) != own[NODE]) {
            return true;
        }
    }
    return false;
}

static bool without_agreement(gpucoll_team_params_t *params, const char *why)
{
    params->agreement = GPUCOLL_AGREEMENT_NONE;
    params->why_no_ctrl = why;
    return (own[FINGERPRINT] & HAS_DRIVER) != 0;
}

/* Returns whether all are like us, and counts those that have a driver. */
static bool inspect_group(ompi_group_t *group, int *drivers)
{
    for (int rank = 0; rank < ompi_group_size(group); rank++) {
        const uint64_t fingerprint = fact_of(FINGERPRINT, group, rank);
        if ((fingerprint | HAS_DRIVER) != (own[FINGERPRINT] | HAS_DRIVER)) {
            return false;
        }
        *drivers += (fingerprint & HAS_DRIVER) != 0;
    }
    return true;
}

bool mca_common_gpucoll_describe_team(ompi_communicator_t *comm, gpucoll_team_params_t *params,
                                      bool reproducible)
{
    const bool inter = OMPI_COMM_IS_INTER(comm);
    const bool is_far = ompi_group_have_remote_peers(comm->c_local_group) ||
                        (inter && ompi_group_have_remote_peers(comm->c_remote_group));
    char preference[MPI_MAX_INFO_VAL + 1];
    int drivers = 0;

    /* coll/han marks its own sub-communicators so, and they see only what we handed over. */
    if (mca_common_gpucoll_info_value(comm->super.s_info, "ompi_comm_coll_preference",
                                      preference) &&
        strstr(preference, "^han") != NULL) {
        return false;
    }
    *params = (gpucoll_team_params_t){.rank = ompi_comm_rank(comm),
                                      .size = ompi_comm_size(comm),
                                      .remote_size = inter ? ompi_comm_remote_size(comm) : 0,
                                      .agreement = GPUCOLL_AGREEMENT_MESSAGES,
                                      .why_no_ctrl =
                                          inter ? "intercommunicator" : "ranks on several nodes"};
    if (is_far && !reproducible && !mca_common_gpucoll_modex_is_complete()) {
        return without_agreement(params, params->why_no_ctrl);
    }
    if (!inspect_group(comm->c_local_group, &drivers) ||
        (inter && !inspect_group(comm->c_remote_group, &drivers))) {
        return without_agreement(params, "a rank lacks gpucoll or differs") || reproducible;
    }
    if (!inter && !leaves_node(comm->c_local_group)) {
        params->agreement = GPUCOLL_AGREEMENT_SHARED_MEMORY;
    } else if (!inter && drivers > 0) {
        params->oob = &mca_common_gpucoll_oob;
    }
    params->shares_positions = (own[FINGERPRINT] & (HAS_DRIVER | HIDES_POSITIONS)) == HAS_DRIVER &&
                               (params->oob != NULL || (!inter && drivers == params->size));
    return drivers > 0 || reproducible;
}

/*
 * Who is in a communicator. Each process publishes a card: a hash of its version and of the
 * settings that affect the path, and a bit for its GPU driver. A process without gpucoll has none.
 */
#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include <pthread.h>
#include <string.h>

#include "opal/class/opal_hash_table.h"
#include "opal/util/crc.h"

#define CARD_KEY "gpucoll.card"
#define MEMORY_KINDS_KEY "mpi_assert_memory_alloc_kinds"

enum { HAS_DRIVER = 1, HAS_GPUCOLL = 2 };

static uint64_t own_card;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static opal_hash_table_t *cards; /* by rank in our job */

int mca_common_gpucoll_publish(const gpucoll_settings_t *settings, int priority)
{
    const gpucoll_preferences_t *preferences = &settings->preferences;
    char text[128];
    const int length = snprintf(
        text, sizeof text, "%d.%d.%d %d %d %d %d %d %d %d %x", GPUCOLL_VERSION_MAJOR,
        GPUCOLL_VERSION_MINOR, GPUCOLL_VERSION_PATCH, preferences->algorithm, preferences->protocol,
        preferences->channels, preferences->share_gpu, preferences->reproducible, settings->strict,
        priority, opal_uicrc(&settings->model, sizeof settings->model));

    cards = OBJ_NEW(opal_hash_table_t);
    if (cards == NULL || opal_hash_table_init(cards, 64) != OPAL_SUCCESS) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    own_card = (uint64_t)opal_uicrc(text, (size_t)length) << 32 | HAS_GPUCOLL |
               (gpucoll_driver_load() ? HAS_DRIVER : 0);
    return mca_common_gpucoll_modex_send(CARD_KEY, own_card);
}

void mca_common_gpucoll_forget_peers(void)
{
    if (cards != NULL) {
        OBJ_RELEASE(cards);
        cards = NULL;
    }
}

static uint64_t card_of(opal_process_name_t name)
{
    void *card = NULL;

    if (name.jobid != OPAL_PROC_MY_NAME.jobid) {
        return 0;
    }
    if (name.vpid == OPAL_PROC_MY_NAME.vpid) {
        return own_card;
    }
    pthread_mutex_lock(&lock);
    if (opal_hash_table_get_value_uint32(cards, name.vpid, &card) != OPAL_SUCCESS) {
        card = (void *)mca_common_gpucoll_modex_receive(CARD_KEY, name);
        opal_hash_table_set_value_uint32(cards, name.vpid, card);
    }
    pthread_mutex_unlock(&lock);
    return (uint64_t)card;
}

static bool without_ballot(gpucoll_roster_t *roster, const char *why)
{
    roster->ballot = GPUCOLL_BALLOT_NONE;
    roster->why_no_board = why;
    return (own_card & HAS_DRIVER) != 0;
}

/* Returns whether all are like us, and adds their cards to `all_cards`. */
static bool survey_group(ompi_group_t *group, uint64_t *all_cards)
{
    for (int rank = 0; rank < ompi_group_size(group); rank++) {
        const uint64_t card = card_of(ompi_group_get_proc_name(group, rank));
        if ((card | HAS_DRIVER) != (own_card | HAS_DRIVER)) {
            return false;
        }
        *all_cards |= card;
    }
    return true;
}

bool mca_common_gpucoll_survey(ompi_communicator_t *comm, gpucoll_roster_t *roster,
                               bool reproducible)
{
    const bool inter = OMPI_COMM_IS_INTER(comm);
    const bool spans_nodes = ompi_group_have_remote_peers(comm->c_local_group) ||
                             (inter && ompi_group_have_remote_peers(comm->c_remote_group));
    char preference[MPI_MAX_INFO_VAL + 1];
    uint64_t all_cards = 0;

    /* coll/han marks its own sub-communicators so, and they see only what we handed over. */
    if (mca_common_gpucoll_info_get(comm, "ompi_comm_coll_preference", preference) &&
        strstr(preference, "^han") != NULL) {
        return false;
    }
    *roster = (gpucoll_roster_t){
        .rank = ompi_comm_rank(comm),
        .size = ompi_comm_size(comm),
        .remote_size = inter ? ompi_comm_remote_size(comm) : 0,
        .ballot = inter || spans_nodes ? GPUCOLL_BALLOT_MESSAGES : GPUCOLL_BALLOT_BOARD,
        .why_no_board = inter ? "intercommunicator" : "ranks on several nodes"};
    if (spans_nodes && !reproducible && !mca_common_gpucoll_modex_is_complete()) {
        return without_ballot(roster, roster->why_no_board);
    }
    if (!survey_group(comm->c_local_group, &all_cards) ||
        (inter && !survey_group(comm->c_remote_group, &all_cards))) {
        return without_ballot(roster, "a rank lacks gpucoll or differs") || reproducible;
    }
    return (all_cards & HAS_DRIVER) != 0 || reproducible;
}

static bool is_host_kind(const char *kind)
{
    return strcmp(kind, "system") == 0 || strcmp(kind, "mpi") == 0 ||
           strncmp(kind, "mpi:", strlen("mpi:")) == 0 || strcmp(kind, "cuda:host") == 0;
}

bool mca_common_gpucoll_asserts_host_memory(ompi_communicator_t *comm)
{
    char value[MPI_MAX_INFO_VAL + 1];
    char *rest = NULL;
    int kinds = 0;

    if (!mca_common_gpucoll_info_get(comm, MEMORY_KINDS_KEY, value)) {
        return false;
    }
    for (const char *kind = strtok_r(value, ", \t", &rest); kind != NULL;
         kind = strtok_r(NULL, ", \t", &rest), kinds++) {
        if (!is_host_kind(kind)) {
            return false;
        }
    }
    return kinds > 0;
}

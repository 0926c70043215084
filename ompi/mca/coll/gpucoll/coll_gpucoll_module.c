/* One module for each communicator. Making it is local; ranks first talk in the first call. */
#include "ompi/mca/coll/gpucoll/coll_gpucoll.h"

#include <string.h>

static void construct(mca_coll_gpucoll_module_t *module)
{
    memset(&module->super + 1, 0, sizeof *module - sizeof module->super);
}

static void release(mca_coll_base_module_t *stock)
{
    if (stock != NULL) {
        OBJ_RELEASE(stock);
    }
}

static void destruct(mca_coll_gpucoll_module_t *module)
{
    gpucoll_track_t *tracks[] = {module->blocking.track, module->nonblocking.track,
                                 module->spare_track};

    for (size_t i = 0; i < sizeof tracks / sizeof(gpucoll_track_t *); i++) {
        if (tracks[i] != NULL) {
            gpucoll_track_destroy(tracks[i]);
        }
    }
    gpucoll_tally_give_back(module->blocking.tally);
    gpucoll_tally_give_back(module->nonblocking.tally);
    if (module->rail != NULL) {
        ompi_comm_free(&module->rail);
    }
#define RELEASE(slot) release(module->stock.coll_##slot##_module);
#define RELEASE_FORMS(slot, name, pattern, signature)                                              \
    release(module->inner.coll_##slot##_module);                                                   \
    RELEASE(i##slot) RELEASE(slot##_init)
    MCA_COLL_GPUCOLL_COLLECTIVES(RELEASE_FORMS)
    RELEASE(ibarrier)
    RELEASE(barrier_init)
    RELEASE(reduce_local)
    release(module->inner.coll_barrier_module);
}

static OBJ_CLASS_INSTANCE(mca_coll_gpucoll_module_t, mca_coll_base_module_t, construct, destruct);

/*
 * Modules are enabled from the lowest priority up, so the communicator's table now holds what is
 * behind us, and ours is copied into it next.
 */
static int enable(mca_coll_base_module_t *module, ompi_communicator_t *comm)
{
    (void)comm;
    mca_coll_gpucoll_offer((mca_coll_gpucoll_module_t *)module);
    return OMPI_SUCCESS;
}

bool mca_coll_gpucoll_owns(const mca_coll_base_module_t *module)
{
    return module->coll_module_enable == enable;
}

static gpucoll_tally_t *take_tally(ompi_communicator_t *comm, bool overlaps)
{
    gpucoll_tally_t *tally;

    while ((tally = gpucoll_tally_take(mca_common_gpucoll_comm_object(comm), overlaps)) == NULL) {
        gpucoll_reserve_spend();
    }
    return tally;
}

mca_coll_base_module_t *mca_coll_gpucoll_comm_query(ompi_communicator_t *comm, int *priority)
{
    gpucoll_roster_t roster;

    if (mca_coll_gpucoll_parameters.priority < 0 ||
        !mca_common_gpucoll_survey(comm, &roster,
                                   mca_coll_gpucoll_parameters.settings.preferences.reproducible)) {
        return NULL;
    }
    mca_coll_gpucoll_module_t *module =
        mca_common_gpucoll_new(OBJ_CLASS(mca_coll_gpucoll_module_t));

    module->blocking.tally = take_tally(comm, false);
    module->nonblocking.tally = take_tally(comm, true);
    module->comm = comm;
    module->roster = roster;
    module->roster.fate = &module->fate;
    mca_common_gpucoll_fate_init(&module->fate, comm);
    /* Strict mode would rather have a host rank wait than the others stage. */
    module->roster.shares_positions &=
        roster.size > 1 && !mca_coll_gpucoll_parameters.settings.strict;
    if (module->roster.shares_positions) {
        gpucoll_position_init(&module->blocking.position, &module->nonblocking.position,
                              module->fate.name);
    }
    module->super.coll_module_enable = enable;
    *priority = mca_coll_gpucoll_parameters.priority;
    return &module->super;
}

gpucoll_track_t *mca_coll_gpucoll_track(const mca_coll_gpucoll_module_t *module,
                                        mca_coll_gpucoll_sequence_t *sequence, int tag)
{
    if (sequence->track == NULL) {
        gpucoll_roster_t roster = module->roster;

        sequence->messenger = (mca_common_gpucoll_messenger_t){
            .comm = module->comm,
            .local = module->comm->c_local_comm,
            .tag = tag + (roster.remote_size > 0 ? MCA_COMMON_GPUCOLL_TAGS_BETWEEN_GROUPS : 0),
            .backward_tag = tag + MCA_COMMON_GPUCOLL_TAGS_BACKWARD};
        roster.agree = mca_common_gpucoll_agree;
        roster.awaited = mca_common_gpucoll_awaited;
        roster.messenger = &sequence->messenger;
        roster.position = sequence->position.name != 0 ? &sequence->position : NULL;
        roster.process_of = mca_common_gpucoll_process_of;
        roster.host_only = mca_common_gpucoll_asserts_host_memory(module->comm);
        roster.device_only = mca_common_gpucoll_asserts_device_memory(module->comm);
        sequence->track = gpucoll_track_create(&roster, &mca_coll_gpucoll_parameters.settings);
    }
    return sequence->track;
}

/* Messages may still come for the communicator, so neither its id nor its module is ever freed. */
void mca_coll_gpucoll_retire(mca_coll_gpucoll_module_t *module)
{
    gpucoll_track_t *tracks[] = {module->blocking.track, module->nonblocking.track};

    if (atomic_exchange(&module->is_retired, true)) {
        return;
    }
    OBJ_RETAIN(module->comm);
    for (size_t i = 0; i < sizeof tracks / sizeof(gpucoll_track_t *); i++) {
        if (tracks[i] != NULL) {
            gpucoll_track_tell_board(tracks[i]);
        }
    }
}

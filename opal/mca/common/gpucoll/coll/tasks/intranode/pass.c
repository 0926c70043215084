/* Works out, once for like calls, how this rank launches a pass and what it needs mapped. */
#include "opal/mca/common/gpucoll/coll/tasks/intranode/plan.h"

#include <string.h>
#include <sys/param.h>

enum {
    WARP_BITS = 5,
    SHORT_THREADS =
        GPUCOLL_MAX_BLOCKS * GPUCOLL_SHORT_MOVE_THREADS, /* about what a large GPU holds at once */
};

/* The same as gpucoll_place_locate, but from the address of the place's space. */
static gpucoll_strided_t locate_in_space(const gpucoll_shape_t *shape, gpucoll_place_t place)
{
    if (place.space == GPUCOLL_SCRATCH) {
        return (gpucoll_strided_t){.start = place.offset};
    }
    const gpucoll_blocks_t *blocks = &shape->members[place.rank].sides[place.space];

    if (blocks->entries == NULL) {
        return (gpucoll_strided_t){.address = (uint64_t)(place.block * blocks->stride),
                                   .start = place.offset};
    }
    const gpucoll_entry_t *entry = &blocks->entries[place.block];

    return (gpucoll_strided_t){entry->address, place.offset, entry->table, entry->strides};
}

gpucoll_strided_t gpucoll_place_locate(const gpucoll_intranode_plan_t *plan, gpucoll_place_t place)
{
    gpucoll_strided_t strided = locate_in_space(&plan->shape, place);

    strided.address += plan->ranks[place.rank][place.space].address;
    return strided;
}

uint64_t gpucoll_place_address(const gpucoll_intranode_plan_t *plan, gpucoll_place_t place)
{
    return gpucoll_place_locate(plan, place).address + place.offset;
}

/* The places of a stage's moves follow each other. */
typedef struct places {
    const gpucoll_place_t *first;
    uint32_t count;
} places_t;

static gpucoll_launcher_t launcher_of(const gpucoll_intranode_plan_t *plan,
                                      const gpucoll_stage_t *stage, places_t places)
{
    static const gpucoll_launcher_t of_kind[] = {[GPUCOLL_STAGE_STEPS] = GPUCOLL_LAUNCH_STEPS,
                                                 [GPUCOLL_STAGE_FUSED] = GPUCOLL_LAUNCH_FUSED,
                                                 [GPUCOLL_STAGE_FUSED_LIST] =
                                                     GPUCOLL_LAUNCH_FUSED_LIST};
    const gpucoll_blocks_t *own = plan->shape.members[plan->rank].sides;
    bool is_strided = false;

    if (stage->kind != GPUCOLL_STAGE_MOVE) {
        return of_kind[stage->kind];
    }
    if (stage->move_count == 0) {
        return GPUCOLL_LAUNCH_NOTHING;
    }
    if (gpucoll_choice_multicasts(&plan->choice)) {
        return GPUCOLL_LAUNCH_MULTICAST;
    }
    for (const gpucoll_place_t *place = places.first; place < places.first + places.count;
         place++) {
        /* A host buffer appears only in a stage that copies it to or from scratch, by the CPU. */
        if (place->rank == plan->rank && place->space <= GPUCOLL_OUTPUT &&
            own[place->space].reach == GPUCOLL_REACH_HOST) {
            return GPUCOLL_LAUNCH_NOTHING;
        }
        is_strided |= locate_in_space(&plan->shape, *place).strides.piece_bytes != 0;
    }
    if (plan->choice.algorithm == GPUCOLL_ALGORITHM_COPY_ENGINE) {
        return GPUCOLL_LAUNCH_COPIES;
    }
    return is_strided ? GPUCOLL_LAUNCH_REPACKS : GPUCOLL_LAUNCH_MOVES;
}

static unsigned thread_bits_for(uint64_t bytes)
{
    const uint64_t vectors = howmany(bytes, GPUCOLL_VECTOR_BYTES);

    return vectors <= 1 << WARP_BITS ? WARP_BITS : 64 - (unsigned)__builtin_clzll(vectors - 1);
}

/* The short kernel takes a few moves of whole words, all with the same fan. */
static void prepare_short_moves(const gpucoll_intranode_plan_t *plan,
                                gpucoll_stage_launch_t *launch, places_t places)
{
    const gpucoll_move_t *moves = launch->moves;
    const uint32_t last = launch->move_count - 1;
    gpucoll_short_move_arguments_t *arguments = &launch->short_moves;
    bool is_short = !moves->prefixes && !gpucoll_sums_in_floats(&plan->shape) &&
                    plan->shape.reduction.padding == 0 &&
                    moves->source_count <= GPUCOLL_SHORT_FAN && last < GPUCOLL_SHORT_MOVES &&
                    places.count <= GPUCOLL_SHORT_ADDRESSES;
    uint64_t longest = 0;

    *arguments =
        (gpucoll_short_move_arguments_t){.reduction = plan->shape.reduction,
                                         .source_count = (uint8_t)moves->source_count,
                                         .destination_count = (uint8_t)moves->destination_count};
    for (uint32_t i = 0; is_short && i <= last; i++) {
        is_short = moves[i].source_count == moves->source_count &&
                   moves[i].destination_count == moves->destination_count &&
                   moves[i].bytes % sizeof(uint32_t) == 0;
        arguments->bytes[i] = (uint32_t)moves[i].bytes;
        longest = MAX(longest, moves[i].bytes);
    }
    arguments->thread_bits = (uint8_t)thread_bits_for(longest);
    is_short &= (uint64_t)launch->move_count << arguments->thread_bits <= SHORT_THREADS;
    const uint64_t threads = ((uint64_t)last << arguments->thread_bits) +
                             howmany(moves[last].bytes, GPUCOLL_VECTOR_BYTES);

    launch->short_blocks = (unsigned)howmany(threads, GPUCOLL_SHORT_MOVE_THREADS);
    launch->short_count = is_short ? places.count : 0;
    for (uint32_t i = 0; i < launch->short_count; i++) {
        const gpucoll_place_t place = places.first[i];

        launch->short_places[i] = (struct gpucoll_fixed_place){
            &plan->ranks[place.rank][place.space].address,
            locate_in_space(&plan->shape, place).address + place.offset};
    }
}

static void use(const gpucoll_intranode_plan_t *plan, int rank, gpucoll_space_t space)
{
    if (rank >= 0) {
        plan->spaces[rank] |= 1U << space;
    }
}

static void use_spaces(const gpucoll_intranode_plan_t *plan, gpucoll_launcher_t launcher,
                       places_t places)
{
    const gpucoll_program_t *program = &plan->schedule.program;

    if (launcher == GPUCOLL_LAUNCH_STEPS && plan->choice.passes == 1) {
        for (uint32_t route = 0; route < program->route_count; route++) {
            for (int link = 0; link < GPUCOLL_MAX_LINKS; link++) {
                use(plan, program->routes[route].from[link].rank, GPUCOLL_SCRATCH);
                use(plan, program->routes[route].to[link].rank, GPUCOLL_SCRATCH);
            }
        }
        use(plan, plan->rank, GPUCOLL_SCRATCH);
    } else if (launcher == GPUCOLL_LAUNCH_STEPS || launcher == GPUCOLL_LAUNCH_FUSED ||
               launcher == GPUCOLL_LAUNCH_FUSED_LIST) {
        for (int rank = 0; rank < plan->shape.size; rank++) {
            use(plan, rank, GPUCOLL_SCRATCH);
        }
    } else if (launcher != GPUCOLL_LAUNCH_NOTHING) {
        for (uint32_t i = 0; i < places.count; i++) {
            use(plan, places.first[i].rank, places.first[i].space);
        }
    }
}

/* Adds the spaces from `first` to `last` that are used, or those that are not. */
static size_t list_spaces(const gpucoll_intranode_plan_t *plan, size_t count, gpucoll_space_t first,
                          gpucoll_space_t last, bool used)
{
    /* Of our own memory, only scratch on the host needs mapping. */
    const bool maps_own =
        first == GPUCOLL_SCRATCH && plan->choice.uses_scratch &&
        gpucoll_plan_scratch(&plan->shape, &plan->choice, plan->rank) == GPUCOLL_SCRATCH_ON_HOST;

    for (int rank = 0; rank < plan->shape.size; rank++) {
        for (gpucoll_space_t space = first; space <= last; space++) {
            if ((plan->spaces[rank] >> space & 1) == used && (rank != plan->rank || maps_own)) {
                plan->mapped[count++] = &plan->ranks[rank][space];
            }
        }
    }
    return count;
}

static void prepare_stage(const gpucoll_intranode_plan_t *plan, const gpucoll_stage_t *stage,
                          gpucoll_stage_launch_t *launch)
{
    places_t places = {0};
    uint32_t destinations = 0;

    launch->move_count = stage->move_count;
    /* Backwards, so that it ends at the first. */
    for (uint32_t i = stage->move_count; i-- > 0;) {
        launch->moves = &plan->schedule.moves[stage->first_move + i];
        places.first = &plan->schedule.places[launch->moves->first_place];
        places.count += launch->moves->source_count + launch->moves->destination_count;
        destinations += launch->moves->destination_count;
    }
    launch->launcher = launcher_of(plan, stage, places);
    launch->is_one_launch =
        launch->launcher == GPUCOLL_LAUNCH_REPACKS && destinations <= GPUCOLL_REPACKS_THAT_FIT;
    if (launch->launcher == GPUCOLL_LAUNCH_MOVES) {
        launch->is_one_launch =
            stage->move_count <= GPUCOLL_MAX_MOVES && places.count <= GPUCOLL_MAX_ADDRESSES;
        prepare_short_moves(plan, launch, places);
    }
    use_spaces(plan, launch->launcher, places);
}

/* Ungated moves never pause. */
static bool is_followed(const gpucoll_intranode_plan_t *plan, uint32_t stage)
{
    const gpucoll_stage_launch_t *launch = &plan->launches[stage];

    return !plan->schedule.stages[stage].meet && stage + 1 < plan->schedule.stage_count &&
           (launch->launcher == GPUCOLL_LAUNCH_MOVES ||
            launch->launcher == GPUCOLL_LAUNCH_REPACKS) &&
           launch[1].launcher != GPUCOLL_LAUNCH_NOTHING;
}

gpucoll_status_t gpucoll_pass_build(gpucoll_intranode_plan_t *plan, uint64_t pass)
{
    plan->pass = GPUCOLL_NO_PASS;
    gpucoll_plan_schedule(&plan->shape, &plan->choice, plan->rank, pass, &plan->schedule);
    if (plan->schedule.out_of_memory) {
        return gpucoll_fail_no_memory();
    }
    plan->pass = pass;
    plan->launches_anything = false;
    memset(plan->spaces, 0, (size_t)plan->shape.size);
    for (uint32_t stage = plan->schedule.stage_count; stage-- > 0;) {
        prepare_stage(plan, &plan->schedule.stages[stage], &plan->launches[stage]);
        plan->launches[stage].is_followed = is_followed(plan, stage);
        plan->launches_anything |= plan->launches[stage].launcher != GPUCOLL_LAUNCH_NOTHING;
    }
    /* The first is the fullest, and so names all that later ones do. */
    if (pass == 0) {
        const bool works_alone = plan->choice.workers == 1 && !plan->choice.uses_scratch;

        plan->orders_by_stream =
            plan->launches_anything && (works_alone || plan->choice.launches_early);
        plan->mapped_buffers = list_spaces(plan, 0, GPUCOLL_INPUT, GPUCOLL_OUTPUT, true);
        plan->mapped_with_scratch =
            list_spaces(plan, plan->mapped_buffers, GPUCOLL_SCRATCH, GPUCOLL_SCRATCH, true);
        plan->mapped_with_line_test =
            list_spaces(plan, plan->mapped_with_scratch, GPUCOLL_SCRATCH, GPUCOLL_SCRATCH, false);
    }
    return GPUCOLL_OK;
}

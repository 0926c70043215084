/* The schedule checker: each output holds each input once, and eight slots cannot deadlock. */
#include "test/unit/trial.h"

#include <cstdio>
#include <random>
#include <set>
#include <string>

namespace
{

const gpucoll_algorithm_t algorithms[] = {GPUCOLL_ALGORITHM_DIRECT, GPUCOLL_ALGORITHM_RING,
                                          GPUCOLL_ALGORITHM_TREE};
const gpucoll_protocol_t protocols[] = {GPUCOLL_PROTOCOL_LL, GPUCOLL_PROTOCOL_LL128,
                                        GPUCOLL_PROTOCOL_SIMPLE};

gpucoll_preferences_t forced(gpucoll_algorithm_t algorithm, gpucoll_protocol_t protocol,
                             int channels)
{
    gpucoll_preferences_t preferences{};

    preferences.algorithm = algorithm;
    preferences.protocol = protocol;
    preferences.channels = channels;
    preferences.share_gpu = true;
    return preferences;
}

/* Long enough to go round every FIFO several times. */
uint64_t long_bytes(gpucoll_protocol_t protocol)
{
    if (protocol == GPUCOLL_PROTOCOL_LL128) {
        return 3000001;
    }
    return protocol == GPUCOLL_PROTOCOL_LL ? 700001 : 90000001;
}

void every_size()
{
    for (int size = 1; size <= 64; size++) {
        for (const gpucoll_algorithm_t algorithm : algorithms) {
            for (const gpucoll_protocol_t protocol : protocols) {
                for (const uint64_t bytes : {uint64_t{1}, uint64_t{20001}, long_bytes(protocol)}) {
                    /* The protocols differ only in chunk size, so they take turns at long calls on
                     * many ranks. */
                    if (bytes > 20001 && size > 9 && protocol != protocols[size % 3]) {
                        continue;
                    }
                    Trial trial({GPUCOLL_ALLREDUCE, size, bytes, size % 2 == 0},
                                forced(algorithm, protocol, 1 + size % 3));

                    trial.wiring = size % 4;

                    REQUIRE(trial.check().unmet == nullptr ||
                            (algorithm == GPUCOLL_ALGORITHM_DIRECT &&
                             protocol == GPUCOLL_PROTOCOL_LL128));
                }
            }
        }
    }
}

void every_pattern()
{
    std::set<std::string> seen;

    for (int pattern = GPUCOLL_BROADCAST; pattern <= GPUCOLL_EXSCAN; pattern++) {
        for (int size = 1; size <= 64; size++) {
            /* The shortest rings take all four kinds of call, and longer ones take them in turn. */
            for (int kind = size < 6 ? 0 : size % 4, end = size < 6 ? 4 : kind + 1; kind < end;
                 kind++) {
                for (const gpucoll_algorithm_t algorithm : algorithms) {
                    const gpucoll_protocol_t protocol =
                        protocols[(size / 4 + kind + algorithm) % 3];
                    const Call call{static_cast<gpucoll_pattern_t>(pattern),
                                    size,
                                    size < 10 ? long_bytes(protocol) : 20001,
                                    kind % 2 == 0,
                                    (size * 2 / 3 + kind) % size,
                                    kind >= 2};
                    Trial trial(call, forced(algorithm, protocol, 1 + size % 3));

                    trial.wiring = (size + pattern) % 4;
                    const gpucoll_choice_t choice = trial.check();

                    seen.insert(gpucoll_choice_name(&choice));
                }
            }
        }
    }
    for (const char *name : {"direct", "ring", "tree", "chain", "pairwise"}) {
        REQUIRE(seen.count(name) == 1);
    }
}

void aggregated_trees()
{
    for (int size = 2; size <= 16; size++) {
        for (int i = 0; i < 24; i++) {
            const gpucoll_protocol_t protocol = protocols[i % 3];
            Trial trial({i / 3 % 2 == 0 ? GPUCOLL_ALLGATHER : GPUCOLL_REDUCE_SCATTER, size,
                         i < 12 ? 5 : long_bytes(protocol) / 4, i / 6 % 2 == 0},
                        forced(GPUCOLL_ALGORITHM_PAT, protocol, 1 + i % 2));

            trial.wiring = (size + i) % 4;
            const gpucoll_choice_t choice = trial.check();

            REQUIRE(choice.algorithm == GPUCOLL_ALGORITHM_PAT &&
                    1 << static_cast<int>(choice.effort.hops) < 2 * size);
        }
    }
}

/* Ranks take the GPUs in turn or in runs. */
void levels_and_copies()
{
    const gpucoll_algorithm_t wanted[] = {GPUCOLL_ALGORITHM_DIRECT, GPUCOLL_ALGORITHM_NVLS,
                                          GPUCOLL_ALGORITHM_NVLS, GPUCOLL_ALGORITHM_COPY_ENGINE};
    std::mt19937_64 random(2); // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::set<std::pair<std::string, int>> seen;

    for (int count = 0; count < 8000; count++) {
        const int gpus = 2 + static_cast<int>(random() % 7);
        const int size = gpus + static_cast<int>(random() % 2 * (random() % 57));
        const int run = random() % 2 == 0 ? 0 : (size + gpus - 1) / gpus;
        const Call call{static_cast<gpucoll_pattern_t>(random() % (GPUCOLL_EXSCAN + 1)),
                        size,
                        (1 + random() % (uint64_t{1} << random() % 23)) *
                            (random() % 2 == 0 ? 16 : 1),
                        random() % 2 == 0,
                        static_cast<int>(random() % size),
                        random() % 2 == 0};
        Trial trial(call, forced(wanted[count % 4], GPUCOLL_PROTOCOL_SIMPLE, 0));

        if (call.pattern == GPUCOLL_ALLTOALL && size > 16) {
            continue;
        }
        for (int rank = 0; rank < size; rank++) {
            trial.members[rank].gpu = run > 0 ? rank - rank % run : rank % gpus;
            for (gpucoll_blocks_t &side : trial.members[rank].sides) {
                side.bindable = count % 4 == 1;
            }
        }
        const gpucoll_choice_t choice = trial.check();

        seen.emplace(gpucoll_choice_name(&choice), call.pattern);
    }
    for (const int pattern : {GPUCOLL_ALLREDUCE, GPUCOLL_ALLGATHER, GPUCOLL_REDUCE_SCATTER,
                              GPUCOLL_BROADCAST, GPUCOLL_REDUCE}) {
        for (const char *name : {"two_level", "nvls", "nvls_bound"}) {
            REQUIRE(seen.count({name, pattern}) == 1);
        }
    }
    for (int pattern = GPUCOLL_BROADCAST; pattern < GPUCOLL_REDUCE; pattern++) {
        REQUIRE(seen.count({"copy_engine", pattern}) == 1);
    }
}

void large_sizes()
{
    const gpucoll_preferences_t ring = forced(GPUCOLL_ALGORITHM_RING, GPUCOLL_PROTOCOL_LL, 1);
    const gpucoll_preferences_t tree = forced(GPUCOLL_ALGORITHM_TREE, GPUCOLL_PROTOCOL_LL, 2);

    for (const int size : {65, 100, 255, 256, 257, 1000, 4095, 4096}) {
        const uint64_t ring_bytes = size <= 1000 ? size * 512 : 20001;

        REQUIRE(Trial({GPUCOLL_ALLREDUCE, size, ring_bytes, true}, ring).check().unmet == nullptr);
        REQUIRE(Trial({GPUCOLL_ALLREDUCE, size, 600001, true}, tree).check().unmet == nullptr);
        for (const gpucoll_pattern_t pattern :
             {GPUCOLL_BROADCAST, GPUCOLL_REDUCE, GPUCOLL_EXSCAN}) {
            REQUIRE(Trial({pattern, size, 20001, true, size / 3}, ring).check().unmet == nullptr);
            REQUIRE(Trial({pattern, size, 20001, true, size / 3}, tree).check().unmet == nullptr);
        }
    }
    for (const gpucoll_pattern_t pattern :
         {GPUCOLL_ALLGATHER, GPUCOLL_REDUCE_SCATTER, GPUCOLL_ALLTOALL}) {
        REQUIRE(Trial({pattern, 129, 100}, ring).check().unmet == nullptr);
    }
}

/* Shared GPUs, ranks without one, and buffers that have to bounce. */
void mixed_members()
{
    std::mt19937_64 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp): the seed is meant to be fixed

    for (int count = 0; count < 6000; count++) {
        const int size = 1 + static_cast<int>(random() % 12);
        const uint64_t kinds = 1 + random() % 3;
        const Call call{static_cast<gpucoll_pattern_t>(random() % (GPUCOLL_EXSCAN + 1)),
                        size,
                        1 + random() % (uint64_t{1} << random() % 25),
                        random() % 2 == 0,
                        static_cast<int>(random() % size),
                        random() % 2 == 0};
        gpucoll_preferences_t preferences =
            forced(GPUCOLL_ALGORITHM_AUTO, GPUCOLL_PROTOCOL_AUTO, 4);

        preferences.share_gpu = random() % 2 == 0;
        Trial trial(call, preferences);

        trial.has_mps = count % 2 == 0;
        for (int rank = 0; rank < size; rank++) {
            gpucoll_member_t &member = trial.members[rank];
            const int sharing = trial.members[random() % (rank + 1)].gpu;
            uint64_t reach = random() % kinds;
            bool on_gpu = rank == size - 1;

            for (gpucoll_blocks_t &side : member.sides) {
                reach = member.in_place != 0 ? reach : random() % kinds;
                if (side.reach != GPUCOLL_REACH_NONE) {
                    side.reach = static_cast<gpucoll_reach_t>(GPUCOLL_REACH_MAPPED + reach);
                    on_gpu |= side.reach != GPUCOLL_REACH_HOST;
                }
            }
            member.gpu = sharing == GPUCOLL_NO_GPU ? rank : sharing;
            member.gpu = on_gpu ? member.gpu : GPUCOLL_NO_GPU;
        }
        trial.check();
    }
}

void place(Trial &trial, int gpus, gpucoll_reach_t reach)
{
    for (size_t rank = 0; rank < trial.members.size(); rank++) {
        trial.members[rank].gpu = static_cast<int>(rank) % gpus;
        for (gpucoll_blocks_t &side : trial.members[rank].sides) {
            side.reach = side.reach == GPUCOLL_REACH_NONE ? side.reach : reach;
        }
    }
}

/* Buffers that no peer reaches. */
void fused_kernels()
{
    std::set<std::pair<int, int>> seen;

    for (int pattern = GPUCOLL_BROADCAST; pattern <= GPUCOLL_EXSCAN; pattern++) {
        for (const int size : {2, 3, 4, 5, 9, 64}) {
            for (int kind = 0; kind < 12; kind++) {
                const gpucoll_protocol_t protocol =
                    kind % 3 == 0 ? GPUCOLL_PROTOCOL_LL : GPUCOLL_PROTOCOL_SIMPLE;
                const uint64_t bytes = (kind % 3 == 0 ? 2000001 : 9000001) / size / size;
                Trial trial({static_cast<gpucoll_pattern_t>(pattern), size,
                             (kind + size) % 5 == 0 ? 5 : bytes, kind >= 6, kind % size,
                             kind % 3 == 2},
                            forced(GPUCOLL_ALGORITHM_DIRECT, protocol, kind == 0 ? 1 : 0));

                place(trial, kind % 2 == 0 ? 1 : size, GPUCOLL_REACH_OWN);
                trial.has_mps = true;
                if (trial.check().workers == 0) {
                    seen.emplace(pattern, kind % 3);
                }
            }
        }
        REQUIRE(seen.count({pattern, 1}) == 1 && seen.count({pattern, 2}) == 1);
    }
    REQUIRE(seen.count({GPUCOLL_GATHER, 0}) == 1 && seen.count({GPUCOLL_SCATTER, 0}) == 1);
}

/* One launch a rank, and none that waits for another's time slice. Mapped buffers take one in all.
 */
void choices_on_one_gpu()
{
    for (int pattern = GPUCOLL_BROADCAST; pattern <= GPUCOLL_EXSCAN; pattern++) {
        for (const int size : {2, 4, 8}) {
            for (uint64_t bytes = 8; bytes <= 1 << 27; bytes *= 8) {
                Trial trial({static_cast<gpucoll_pattern_t>(pattern), size, bytes},
                            forced(GPUCOLL_ALGORITHM_AUTO, GPUCOLL_PROTOCOL_AUTO, 0));

                place(trial, 1, GPUCOLL_REACH_OWN);
                REQUIRE(!trial.check().effort.spins);
                trial.has_mps = true;
                const gpucoll_choice_t unmapped = trial.check();

                /* Where most ranks only send or only receive, a long call may bounce as quickly. */
                REQUIRE(
                    (unmapped.workers == 0 && unmapped.passes == 1) ||
                    (bytes > 1 << 20 && (pattern == GPUCOLL_GATHER || pattern == GPUCOLL_SCATTER ||
                                         pattern == GPUCOLL_EXSCAN)));
                place(trial, 1, GPUCOLL_REACH_MAPPED);
                const gpucoll_choice_t mapped = trial.check();

                REQUIRE(mapped.workers == 1 && !mapped.uses_scratch);
            }
        }
    }
}

/* Of four ranks on one GPU, whose blocks all come in pieces of that unit. */
bool fuses_gaps(gpucoll_pattern_t pattern, uint64_t bytes, uint32_t unit)
{
    Trial trial({pattern, 4, bytes}, forced(GPUCOLL_ALGORITHM_AUTO, GPUCOLL_PROTOCOL_AUTO, 0));
    std::array<gpucoll_entry_t, 4> entries{};

    for (size_t i = 0; i < entries.size(); i++) {
        entries[i].bytes = bytes;
        entries[i].address = i * bytes;
        entries[i].strides.piece_bytes = unit;
        entries[i].strides.unit = unit;
    }
    for (gpucoll_member_t &member : trial.members) {
        member.strided = true;
        for (gpucoll_blocks_t &side : member.sides) {
            side.entries = side.count > 0 ? entries.data() : nullptr;
        }
    }
    place(trial, 1, GPUCOLL_REACH_OWN);
    trial.has_mps = true;
    return trial.check().workers == 0;
}

void choices_with_gaps()
{
    for (const gpucoll_pattern_t pattern : {GPUCOLL_BROADCAST, GPUCOLL_GATHER, GPUCOLL_SCATTER}) {
        REQUIRE(fuses_gaps(pattern, 256 << 10, 1) && !fuses_gaps(pattern, 512 << 10, 16));
    }
    REQUIRE(fuses_gaps(GPUCOLL_ALLGATHER, 256 << 10, 1) &&
            fuses_gaps(GPUCOLL_ALLGATHER, 16 << 20, 8));
    REQUIRE(!fuses_gaps(GPUCOLL_ALLGATHER, 512 << 10, 4));
    REQUIRE(fuses_gaps(GPUCOLL_ALLTOALL, 16 << 20, 1));
    REQUIRE(!fuses_gaps(GPUCOLL_ALLTOALL, uint64_t{1} << 32, 16));
}

void expect_fault(gpucoll_algorithm_t algorithm, const std::string &fault, Sabotage sabotage)
{
    const gpucoll_protocol_t protocol =
        algorithm == GPUCOLL_ALGORITHM_DIRECT ? GPUCOLL_PROTOCOL_SIMPLE : GPUCOLL_PROTOCOL_LL;
    std::string found;

    try {
        Trial({GPUCOLL_ALLREDUCE, 7, 700001}, forced(algorithm, protocol, 1)).check(sabotage);
    } catch (const std::logic_error &error) {
        found = error.what();
    }
    REQUIRE(found.find(fault) != std::string::npos);
}

void notices_faults()
{
    expect_fault(GPUCOLL_ALGORITHM_TREE, "deadlocked",
                 [](int /*rank*/, gpucoll_schedule_t *schedule) {
                     schedule->program.phases[1].lag *= 10;
                     schedule->program.routes[0].turns += schedule->program.phases[1].lag;
                 });
    expect_fault(GPUCOLL_ALGORITHM_RING, "contributors",
                 [](int rank, gpucoll_schedule_t *schedule) {
                     schedule->program.phases[1].action.reads_input = rank != 3;
                 });
    expect_fault(GPUCOLL_ALGORITHM_DIRECT, "bits", [](int /*rank*/, gpucoll_schedule_t *schedule) {
        if (schedule->place_count > 1) {
            schedule->places[1].rank = 0;
        }
    });
}

} // namespace

int main(int argc, char **argv)
{
    try {
        const std::map<std::string, void (*)()> cases{{"every_size", every_size},
                                                      {"every_pattern", every_pattern},
                                                      {"aggregated_trees", aggregated_trees},
                                                      {"levels_and_copies", levels_and_copies},
                                                      {"large_sizes", large_sizes},
                                                      {"mixed_members", mixed_members},
                                                      {"fused_kernels", fused_kernels},
                                                      {"choices_on_one_gpu", choices_on_one_gpu},
                                                      {"choices_with_gaps", choices_with_gaps},
                                                      {"notices_faults", notices_faults}};
        REQUIRE(argc == 2);
        cases.at(argv[1])();
    } catch (const std::exception &error) {
        fprintf(stderr, "FAILED: %s\n", error.what());
        return 1;
    }
    return 0;
}

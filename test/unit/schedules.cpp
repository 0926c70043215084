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
const gpucoll_protocol_t protocols[] = {GPUCOLL_PROTOCOL_LL, GPUCOLL_PROTOCOL_SIMPLE};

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
    return protocol == GPUCOLL_PROTOCOL_LL ? 700001 : 90000001;
}

void every_size()
{
    for (int size = 1; size <= 64; size++) {
        for (const gpucoll_algorithm_t algorithm : algorithms) {
            for (const gpucoll_protocol_t protocol : protocols) {
                for (const uint64_t bytes : {uint64_t{1}, uint64_t{20001}, long_bytes(protocol)}) {
                    const Trial trial({GPUCOLL_ALLREDUCE, size, bytes, size % 2 == 0},
                                      forced(algorithm, protocol, 1 + size % 3));

                    REQUIRE(trial.check().as_preferred || (algorithm == GPUCOLL_ALGORITHM_DIRECT &&
                                                           bytes == long_bytes(protocol)));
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
                        protocols[(size / 4 + kind + algorithm) % 2];
                    const Call call{static_cast<gpucoll_pattern_t>(pattern),
                                    size,
                                    size < 10 ? long_bytes(protocol) : 20001,
                                    kind % 2 == 0,
                                    (size * 2 / 3 + kind) % size,
                                    kind >= 2};
                    const gpucoll_choice_t choice =
                        Trial(call, forced(algorithm, protocol, 1 + size % 3)).check();

                    seen.insert(gpucoll_choice_name(&choice));
                }
            }
        }
    }
    REQUIRE(seen == std::set<std::string>({"direct", "ring", "tree", "chain", "pairwise"}));
}

void large_sizes()
{
    const gpucoll_preferences_t ring = forced(GPUCOLL_ALGORITHM_RING, GPUCOLL_PROTOCOL_LL, 1);
    const gpucoll_preferences_t tree = forced(GPUCOLL_ALGORITHM_TREE, GPUCOLL_PROTOCOL_LL, 2);

    for (const int size : {65, 100, 255, 256, 257, 1000, 4095, 4096}) {
        const uint64_t ring_bytes = size <= 1000 ? size * 512 : 20001;

        REQUIRE(Trial({GPUCOLL_ALLREDUCE, size, ring_bytes, true}, ring).check().as_preferred);
        REQUIRE(Trial({GPUCOLL_ALLREDUCE, size, 600001, true}, tree).check().as_preferred);
        for (const gpucoll_pattern_t pattern :
             {GPUCOLL_BROADCAST, GPUCOLL_REDUCE, GPUCOLL_EXSCAN}) {
            REQUIRE(Trial({pattern, size, 20001, true, size / 3}, ring).check().as_preferred);
            REQUIRE(Trial({pattern, size, 20001, true, size / 3}, tree).check().as_preferred);
        }
    }
    for (const gpucoll_pattern_t pattern :
         {GPUCOLL_ALLGATHER, GPUCOLL_REDUCE_SCATTER, GPUCOLL_ALLTOALL}) {
        REQUIRE(Trial({pattern, 129, 100}, ring).check().as_preferred);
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
                     gpucoll_route_t &route = schedule->program.routes[0];
                     route.phases[1].lag *= 10;
                     route.turns += route.phases[1].lag;
                 });
    expect_fault(GPUCOLL_ALGORITHM_RING, "contributors",
                 [](int rank, gpucoll_schedule_t *schedule) {
                     schedule->program.routes[0].phases[1].action.reads_input = rank != 3;
                 });
    expect_fault(GPUCOLL_ALGORITHM_DIRECT, "bits",
                 [](int /*rank*/, gpucoll_schedule_t *schedule) { schedule->places[1].rank = 0; });
}

} // namespace

int main(int argc, char **argv)
{
    try {
        const std::map<std::string, void (*)()> cases{{"every_size", every_size},
                                                      {"every_pattern", every_pattern},
                                                      {"large_sizes", large_sizes},
                                                      {"mixed_members", mixed_members},
                                                      {"notices_faults", notices_faults}};
        REQUIRE(argc == 2);
        cases.at(argv[1])();
    } catch (const std::exception &error) {
        fprintf(stderr, "FAILED: %s\n", error.what());
        return 1;
    }
    return 0;
}

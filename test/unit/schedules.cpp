/* The schedule checker: each output holds each input once, and eight slots cannot deadlock. */
#include "test/unit/machine.h"

#include <cstdio>
#include <random>
#include <string>

namespace
{

using Sabotage = void (*)(int, gpucoll_schedule_t *);

struct Trial {
    gpucoll_preferences_t preferences;
    std::vector<gpucoll_member_t> members;
    uint64_t bytes;
    bool in_place;
};

const gpucoll_algorithm_t algorithms[] = {GPUCOLL_ALGORITHM_DIRECT, GPUCOLL_ALGORITHM_RING,
                                          GPUCOLL_ALGORITHM_TREE};
const gpucoll_protocol_t protocols[] = {GPUCOLL_PROTOCOL_LL, GPUCOLL_PROTOCOL_SIMPLE};

std::vector<gpucoll_member_t> own_gpus(int size)
{
    std::vector<gpucoll_member_t> members(size);

    for (int rank = 0; rank < size; rank++) {
        members[rank] = {rank, {GPUCOLL_REACH_MAPPED, GPUCOLL_REACH_MAPPED}};
    }
    return members;
}

/* Returns whether the forced path was the one checked. */
bool check(const Trial &trial, Sabotage sabotage = nullptr)
{
    const int size = static_cast<int>(trial.members.size());
    const gpucoll_shape_t shape{
        GPUCOLL_ALLREDUCE, size, trial.bytes, 132, false, trial.members.data(), &trial.preferences};
    const gpucoll_choice_t choice = gpucoll_plan_choose(&shape);
    Ranks everyone;

    for (int rank = 0; rank < size; rank++) {
        everyone.add(Ranks::of(rank));
    }
    for (const bool reversed : {false, true}) {
        Machine machine(shape, choice, trial.in_place);
        machine.sabotage = sabotage;
        for (int rank = 0; rank < size; rank++) {
            machine.memory(rank, GPUCOLL_INPUT).write(0, {{trial.bytes, 0, Ranks::of(rank)}});
        }
        machine.run(reversed);
        for (int rank = 0; rank < size; rank++) {
            uint64_t position = 0;
            for (const Piece &piece : machine.memory(rank, GPUCOLL_OUTPUT).read(0, trial.bytes)) {
                REQUIRE(piece.origin == position && piece.ranks == everyone);
                position += piece.bytes;
            }
        }
        if (choice.workers == 0) {
            break;
        }
    }
    return choice.as_preferred;
}

void every_size()
{
    for (int size = 1; size <= 64; size++) {
        for (const gpucoll_algorithm_t algorithm : algorithms) {
            for (const gpucoll_protocol_t protocol : protocols) {
                /* Long enough to go round every FIFO several times. */
                const uint64_t long_bytes = protocol == GPUCOLL_PROTOCOL_LL ? 700001 : 90000001;
                for (const uint64_t bytes : {uint64_t{1}, uint64_t{20001}, long_bytes}) {
                    const bool forced = check({{algorithm, protocol, 1 + size % 3, true},
                                               own_gpus(size),
                                               bytes,
                                               size % 2 == 0});
                    REQUIRE(forced || size == 1 ||
                            (algorithm == GPUCOLL_ALGORITHM_DIRECT && bytes == long_bytes));
                }
            }
        }
    }
}

void large_sizes()
{
    for (const int size : {65, 100, 255, 256, 257, 1000, 4095, 4096}) {
        const uint64_t ring_bytes = size <= 1000 ? size * 512 : 20001;
        REQUIRE(check({{GPUCOLL_ALGORITHM_RING, GPUCOLL_PROTOCOL_LL, 1, true},
                       own_gpus(size),
                       ring_bytes,
                       true}));
        REQUIRE(check({{GPUCOLL_ALGORITHM_TREE, GPUCOLL_PROTOCOL_LL, 2, true},
                       own_gpus(size),
                       600001,
                       true}));
    }
}

/* Shared GPUs, ranks without one, and buffers that have to bounce. */
void mixed_members()
{
    std::mt19937_64 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp): the seed is meant to be fixed

    for (int trial = 0; trial < 2000; trial++) {
        const int size = 1 + static_cast<int>(random() % 12);
        const bool in_place = random() % 2 == 0;
        const uint64_t kinds = 1 + random() % 3;
        std::vector<gpucoll_member_t> members = own_gpus(size);

        for (int rank = 0; rank < size; rank++) {
            gpucoll_member_t &member = members[rank];
            const int sharing = members[random() % (rank + 1)].gpu;
            for (gpucoll_reach_t &reach : member.reach) {
                reach = static_cast<gpucoll_reach_t>(
                    GPUCOLL_REACH_MAPPED +
                    random() % (rank == size - 1 ? std::min<uint64_t>(kinds, 2) : kinds));
            }
            member.reach[GPUCOLL_INPUT] = member.reach[in_place ? GPUCOLL_OUTPUT : GPUCOLL_INPUT];
            member.gpu = sharing == GPUCOLL_NO_GPU ? rank : sharing;
            if (member.reach[0] == GPUCOLL_REACH_HOST && member.reach[1] == GPUCOLL_REACH_HOST) {
                member.gpu = GPUCOLL_NO_GPU;
            }
        }
        check({{GPUCOLL_ALGORITHM_AUTO, GPUCOLL_PROTOCOL_AUTO, 4, random() % 2 == 0},
               members,
               1 + random() % (uint64_t{1} << random() % 27),
               in_place});
    }
}

void expect_fault(gpucoll_algorithm_t algorithm, const std::string &fault, Sabotage sabotage)
{
    const gpucoll_protocol_t protocol =
        algorithm == GPUCOLL_ALGORITHM_DIRECT ? GPUCOLL_PROTOCOL_SIMPLE : GPUCOLL_PROTOCOL_LL;
    std::string found;

    try {
        check({{algorithm, protocol, 1, true}, own_gpus(7), 700001, false}, sabotage);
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
    expect_fault(GPUCOLL_ALGORITHM_RING, "everyone", [](int rank, gpucoll_schedule_t *schedule) {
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

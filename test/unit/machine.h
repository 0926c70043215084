/*
 * Runs every rank's schedules on symbolic data: a byte records whose inputs it holds, and from
 * which position. Any fault throws.
 */
#ifndef TEST_UNIT_MACHINE_H
#define TEST_UNIT_MACHINE_H

#include <array>
#include <map>
#include <stdexcept>
#include <vector>

extern "C" {
#include "opal/mca/common/gpucoll/plan/plan.h"
}

#define REQUIRE(condition) ((condition) ? void() : throw std::logic_error(#condition))

/* Exact for up to 64 ranks. Beyond that, the count and a sum of scrambled ranks stand for the set.
 */
struct Ranks {
    uint64_t bits = 0;
    uint64_t count = 0;
    uint64_t checksum = 0;

    static Ranks of(int rank);
    void add(const Ranks &other);
    bool operator==(const Ranks &other) const;
};

struct Piece {
    uint64_t bytes;
    uint64_t origin; /* its first byte's position in those ranks' inputs */
    Ranks ranks;
};

using Data = std::vector<Piece>;

class Memory
{
  public:
    void write(uint64_t offset, const Data &data);
    Data read(uint64_t offset, uint64_t bytes) const;

  private:
    void split_at(uint64_t offset);
    std::map<uint64_t, Piece> pieces_;
};

class Machine
{
  public:
    Machine(const gpucoll_shape_t &shape, const gpucoll_choice_t &choice, bool in_place);
    Machine(const Machine &) = delete;
    ~Machine();

    Memory &memory(int rank, gpucoll_space_t space);

    /* Between meetings the ranks run one after another; a race shows when the order is reversed. */
    void run(bool reversed);

    /* Changes each schedule before it runs, to show that the checker notices. */
    void (*sabotage)(int rank, gpucoll_schedule_t *schedule) = nullptr;

  private:
    void check_place(int rank, const gpucoll_stage_t &stage, const gpucoll_place_t &place,
                     uint64_t bytes) const;
    Data gather(int rank, const gpucoll_stage_t &stage, const gpucoll_move_t &move);
    void scatter(int rank, const gpucoll_stage_t &stage, const gpucoll_move_t &move,
                 const Data &data);
    void run_moves(int rank, uint32_t stage);
    void run_packets(uint32_t stage);
    void run_channel(uint32_t channel);
    void run_steps(uint32_t stage);

    const gpucoll_shape_t &shape_;
    const gpucoll_choice_t &choice_;
    const bool in_place_;
    std::vector<std::array<Memory, GPUCOLL_LANE + 1>> memories_;
    std::vector<gpucoll_schedule_t> schedules_;
};

#endif

#include "test/unit/machine.h"

#include <algorithm>

#include <numeric>

namespace
{

Data combine(const Data &left, const Data &right)
{
    Data result;
    uint64_t into_left = 0;
    uint64_t into_right = 0;

    if (left.empty()) {
        return right;
    }
    auto l = left.begin();
    auto r = right.begin();
    while (l != left.end() && r != right.end()) {
        Piece piece{std::min(l->bytes - into_left, r->bytes - into_right), l->origin + into_left,
                    l->ranks};
        REQUIRE(piece.origin == r->origin + into_right);
        piece.ranks.add(r->ranks);
        result.push_back(piece);
        if ((into_left += piece.bytes) == l->bytes) {
            ++l;
            into_left = 0;
        }
        if ((into_right += piece.bytes) == r->bytes) {
            ++r;
            into_right = 0;
        }
    }
    REQUIRE(l == left.end() && r == right.end());
    return result;
}

} // namespace

Ranks Ranks::of(int rank)
{
    const uint64_t scrambled = (rank + 1) * 0x9e3779b97f4a7c15U;
    return {rank < 64 ? uint64_t{1} << rank : 0, 1, (scrambled ^ scrambled >> 29) * scrambled};
}

void Ranks::add(const Ranks &other)
{
    REQUIRE((bits & other.bits) == 0);
    bits |= other.bits;
    count += other.count;
    checksum += other.checksum;
}

bool Ranks::operator==(const Ranks &other) const
{
    return bits == other.bits && count == other.count && checksum == other.checksum;
}

void Memory::split_at(uint64_t offset)
{
    auto before = pieces_.lower_bound(offset);

    if (before != pieces_.begin() && (--before)->first + before->second.bytes > offset) {
        Piece &head = before->second;
        const uint64_t kept = offset - before->first;
        pieces_[offset] = {head.bytes - kept, head.origin + kept, head.ranks};
        head.bytes = kept;
    }
}

void Memory::write(uint64_t offset, const Data &data)
{
    for (const Piece &piece : data) {
        split_at(offset);
        split_at(offset + piece.bytes);
        pieces_.erase(pieces_.lower_bound(offset), pieces_.lower_bound(offset + piece.bytes));
        pieces_[offset] = piece;
        offset += piece.bytes;
    }
}

Data Memory::read(uint64_t offset, uint64_t bytes) const
{
    Data data;

    while (bytes > 0) {
        auto holder = pieces_.upper_bound(offset);
        REQUIRE(holder != pieces_.begin());
        const auto &[start, piece] = *--holder;
        REQUIRE(offset < start + piece.bytes);
        data.push_back({std::min(bytes, start + piece.bytes - offset),
                        piece.origin + offset - start, piece.ranks});
        offset += data.back().bytes;
        bytes -= data.back().bytes;
    }
    return data;
}

uint64_t start_of(const gpucoll_blocks_t &side, uint32_t block)
{
    return side.entries != nullptr ? side.entries[block].address : block * side.stride;
}

Machine::Machine(const gpucoll_shape_t &shape, const gpucoll_choice_t &choice)
    : shape_(shape), choice_(choice), memories_(shape.size), schedules_(shape.size)
{
}

Machine::~Machine()
{
    for (gpucoll_schedule_t &schedule : schedules_) {
        gpucoll_schedule_destroy(&schedule);
    }
}

std::pair<Memory *, uint64_t> Machine::locate(const gpucoll_place_t &place, uint64_t bytes)
{
    auto &spaces = memories_.at(place.rank);
    const gpucoll_member_t &member = shape_.members[place.rank];

    if (place.space == GPUCOLL_ARENA) {
        REQUIRE(choice_.levels == GPUCOLL_LEVELS_IN_ARENA && member.gpu == place.rank &&
                place.block < choice_.effort.stripes);
        REQUIRE(bytes <= uint64_t{choice_.chunk_bytes} * choice_.channels * choice_.loops);
        REQUIRE(uint64_t{choice_.chunk_bytes} * choice_.channels * choice_.effort.stripes *
                    GPUCOLL_ARENA_TURNS <=
                GPUCOLL_ARENA_SLOT_BYTES);
        return {&spaces[GPUCOLL_ARENA], (uint64_t{place.block} << 40) + place.offset};
    }
    if (place.space == GPUCOLL_SCRATCH) {
        REQUIRE(gpucoll_plan_scratch(&shape_, &choice_, place.rank) != GPUCOLL_SCRATCH_NONE);
        REQUIRE(place.offset >= GPUCOLL_SCRATCH_DATA_OFFSET &&
                place.offset + bytes <= GPUCOLL_SCRATCH_BYTES);
        return {&spaces[GPUCOLL_SCRATCH], place.offset};
    }
    REQUIRE(place.offset + bytes <= gpucoll_block_bytes(&shape_, place));
    const bool own_block =
        member.in_place != 0 && place.space == GPUCOLL_INPUT && shape_.pattern == GPUCOLL_ALLGATHER;
    const uint64_t start = own_block ? start_of(member.sides[GPUCOLL_OUTPUT], place.rank)
                                     : start_of(member.sides[place.space], place.block);
    return {&spaces[member.in_place != 0 ? GPUCOLL_OUTPUT : place.space], start + place.offset};
}

Data Machine::read(const gpucoll_place_t &place, uint64_t bytes)
{
    const auto [memory, offset] = locate(place, bytes);

    return memory->read(offset, bytes);
}

void Machine::write(const gpucoll_place_t &place, const Data &data)
{
    uint64_t bytes = 0;

    for (const Piece &piece : data) {
        bytes += piece.bytes;
    }
    const auto [memory, offset] = locate(place, bytes);
    memory->write(offset, data);
}

void Machine::check_place(int rank, const gpucoll_place_t &place) const
{
    REQUIRE(place.space != GPUCOLL_ARENA || place.rank == rank || place.rank == GPUCOLL_EVERYWHERE);
    REQUIRE(place.space == GPUCOLL_SCRATCH || place.rank == rank ||
            place.rank == GPUCOLL_EVERYWHERE ||
            shape_.members[place.rank].sides[place.space].reach == GPUCOLL_REACH_MAPPED);
}

std::vector<gpucoll_place_t> Machine::copies_of(gpucoll_place_t place) const
{
    const gpucoll_space_t space = place.space;
    std::vector<gpucoll_place_t> copies;

    if (place.rank != GPUCOLL_EVERYWHERE) {
        return {place};
    }
    for (place.rank = 0; place.rank < shape_.size; place.rank++) {
        if (space != GPUCOLL_ARENA) {
            place.space =
                static_cast<gpucoll_space_t>(gpucoll_plan_bound_side(&shape_, place.rank, space));
            REQUIRE(shape_.members[place.rank].sides[place.space].bindable);
        }
        if (shape_.members[place.rank].gpu == place.rank) {
            copies.push_back(place);
        }
    }
    return copies;
}

/* The reduction of the first source, of the first two, and so on. */
std::vector<Data> Machine::gather(int rank, const gpucoll_move_t &move)
{
    std::vector<Data> prefixes;

    REQUIRE(move.source_count <= GPUCOLL_MAX_FAN && move.destination_count <= GPUCOLL_MAX_FAN);
    for (uint32_t i = 0; i < move.source_count; i++) {
        const gpucoll_place_t &place = schedules_[rank].places[move.first_place + i];

        check_place(rank, place);
        for (const gpucoll_place_t &copy : copies_of(place)) {
            prefixes.push_back(
                combine(prefixes.empty() ? Data{} : prefixes.back(), read(copy, move.bytes)));
        }
    }
    return prefixes;
}

void Machine::scatter(int rank, const gpucoll_move_t &move, const std::vector<Data> &prefixes)
{
    for (uint32_t i = 0; i < move.destination_count; i++) {
        const gpucoll_place_t &place =
            schedules_[rank].places[move.first_place + move.source_count + i];

        REQUIRE(place.space != GPUCOLL_INPUT);
        check_place(rank, place);
        for (const gpucoll_place_t &copy : copies_of(place)) {
            write(copy, move.prefixes ? prefixes.at(i) : prefixes.back());
        }
    }
}

void Machine::run_moves(int rank, uint32_t index, int lag)
{
    const gpucoll_stage_t &stage = schedules_[rank].stages[index];

    for (uint32_t i = 0; i < stage.move_count; i++) {
        const gpucoll_move_t &move = schedules_[rank].moves[stage.first_move + i];
        if (move.lag == lag) {
            scatter(rank, move, gather(rank, move));
        }
    }
}

/* A step's offset runs on from its place through the blocks that follow. */
gpucoll_place_t Machine::place_of_step(int rank, gpucoll_space_t side, uint64_t offset) const
{
    gpucoll_place_t place = schedules_[rank].own_places[side];
    const gpucoll_blocks_t &blocks = shape_.members[rank].sides[place.space];
    const uint64_t skipped =
        blocks.count > 1 && blocks.entries == nullptr ? offset / blocks.stride : 0;

    REQUIRE(place.rank == rank);
    place.block += skipped;
    place.offset += offset - skipped * blocks.stride;
    return place;
}

bool Machine::try_step(int rank, uint32_t channel, const gpucoll_step_t &step,
                       std::vector<Links> &fifos)
{
    const auto route_of = [&](int owner) -> const gpucoll_route_t & {
        const gpucoll_program_t &program = schedules_.at(owner).program;

        return program.routes[gpucoll_program_route(&program, channel)];
    };
    std::vector<Fifo *> sources;
    std::vector<Fifo *> destinations;

    for (uint32_t link = 0; link < GPUCOLL_MAX_LINKS; link++) {
        const gpucoll_link_end_t &to = route_of(rank).to[link];

        if ((step.action.receives >> link & 1) != 0) {
            sources.push_back(&fifos[rank][link]);
        }
        if ((step.action.sends >> link & 1) != 0) {
            const gpucoll_link_end_t &credited = route_of(to.rank).from[to.link];

            REQUIRE(credited.rank == rank && credited.link == link);
            REQUIRE(to.link < schedules_[rank].program.links);
            destinations.push_back(&fifos[to.rank][to.link]);
        }
    }
    if (std::any_of(sources.begin(), sources.end(), [](Fifo *f) { return f->slots.empty(); }) ||
        std::any_of(destinations.begin(), destinations.end(),
                    [](Fifo *f) { return f->slots.size() == GPUCOLL_FIFO_SLOTS; })) {
        return false;
    }
    Data data = step.action.reads_input
                    ? read(place_of_step(rank, GPUCOLL_INPUT, step.input_offset), step.bytes)
                    : Data{};
    for (Fifo *fifo : sources) {
        data = combine(data, fifo->slots.front());
        fifo->slots.pop_front();
    }
    for (Fifo *fifo : destinations) {
        fifo->slots.push_back(data);
        REQUIRE(++fifo->sent <= choice_.sequence_span);
    }
    if (step.action.writes_output) {
        write(place_of_step(rank, GPUCOLL_OUTPUT, step.output_offset), data);
    }
    return true;
}

/* Blocking on fixed channels is deterministic, so one run that ends proves that all do. */
void Machine::run_channel(uint32_t channel)
{
    struct Walker {
        gpucoll_cursor_t cursor{};
        gpucoll_step_t step{};
        bool busy = false;
    };
    std::vector<Walker> walkers(shape_.size);
    std::vector<Links> fifos(shape_.size);
    const auto take_next = [&](int rank) {
        Walker &w = walkers[rank];

        w.busy = gpucoll_program_next(&schedules_[rank].program, channel, &w.cursor, &w.step);
    };

    for (int rank = 0; rank < shape_.size; rank++) {
        take_next(rank);
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < shape_.size; rank++) {
            for (; walkers[rank].busy && try_step(rank, channel, walkers[rank].step, fifos);
                 take_next(rank)) {
                moved = true;
            }
        }
    }
    for (int rank = 0; rank < shape_.size; rank++) {
        const bool deadlocked = walkers[rank].busy;
        REQUIRE(!deadlocked);
        for (const Fifo &fifo : fifos[rank]) {
            REQUIRE(fifo.slots.empty());
        }
    }
}

void Machine::run_steps(uint32_t index)
{
    const gpucoll_program_t &program = schedules_[0].program;
    const bool ll = schedules_[0].stages[index].protocol == GPUCOLL_PROTOCOL_LL;
    const uint64_t fifo_bytes = uint64_t{GPUCOLL_FIFO_SLOTS} * program.slot_bytes;

    const bool lines = schedules_[0].stages[index].protocol == GPUCOLL_PROTOCOL_LL128;

    REQUIRE(program.chunk_bytes * (ll ? 2 : 1) <= program.slot_bytes);
    REQUIRE(!lines || (program.chunk_bytes <= program.slot_bytes / 1024 * 960 &&
                       program.slot_bytes % 1024 == 0));
    REQUIRE(!(ll || lines) || program.chunk_bytes <= (ll ? 512 * 16 : 64 * 960));
    REQUIRE(fifo_bytes * program.links * program.channels <= GPUCOLL_SCRATCH_DATA_BYTES);
    REQUIRE(program.channels <= GPUCOLL_MAX_CHANNELS &&
            static_cast<int>(program.channels) <= shape_.sm_count);
    for (const gpucoll_schedule_t &schedule : schedules_) {
        REQUIRE(schedule.program.channels == program.channels &&
                schedule.program.slot_bytes == program.slot_bytes);
    }
    for (uint32_t channel = 0; channel < program.channels; channel++) {
        run_channel(channel);
    }
}

void Machine::check_fused_scratch(uint64_t bytes, uint32_t slots) const
{
    const auto &[fused, scratch, cut] = schedules_[0].fused;

    REQUIRE((cut.chunk_bytes == 0) == (choice_.protocol == GPUCOLL_PROTOCOL_LL));
    REQUIRE(static_cast<int>(cut.blocks) <= 2 * shape_.sm_count);
    if (cut.chunk_bytes == 0) {
        REQUIRE(gpucoll_fused_slots_at(scratch, 0, 0) <= GPUCOLL_SCRATCH_BYTES);
        REQUIRE(cut.blocks <= scratch.packet_channels &&
                uint64_t{cut.blocks} * GPUCOLL_FUSED_PACKETS * GPUCOLL_VECTOR_BYTES >= bytes);
        return;
    }
    REQUIRE(gpucoll_fused_slots_at(scratch, scratch.channels, 0) <= GPUCOLL_SCRATCH_BYTES);
    REQUIRE(cut.blocks <= scratch.channels &&
            slots * cut.chunk_bytes <=
                gpucoll_fused_slots_at(scratch, 0, 1) - gpucoll_fused_slots_at(scratch, 0, 0) &&
            uint64_t{cut.chunks} * cut.chunk_bytes >= bytes);
    REQUIRE(choice_.sequence_span > (cut.chunks - 1) / cut.blocks + (fused.destinations.count > 0));
}

/* As kernels/fused.h describes it. The kernel reads a chunk of all parts before it writes any. */
void Machine::run_fused()
{
    const gpucoll_fused_t &fused = schedules_[0].fused.fused;
    const auto length = [&](uint64_t part) {
        return std::min(fused.part_bytes,
                        fused.total_bytes - std::min(fused.total_bytes, part * fused.part_bytes));
    };
    const auto read_part = [&](int rank, uint64_t part, uint64_t bytes) {
        const uint64_t stride = schedules_[rank].fused.fused.input_stride;

        return read(place_of_step(rank, GPUCOLL_INPUT, part * stride), bytes);
    };
    std::vector<std::pair<gpucoll_place_t, Data>> writes;
    const auto write_part = [&](int rank, uint64_t part, const Data &data) {
        const gpucoll_fused_t &own = schedules_[rank].fused.fused;

        if (rank != own.skipped_rank) {
            writes.emplace_back(place_of_step(rank, GPUCOLL_OUTPUT, part * own.output_stride),
                                data);
        }
    };

    check_fused_scratch(length(0),
                        gpucoll_fused_pulls_input(&fused) ? 1 : GPUCOLL_FUSED_PHASES * shape_.size);
    for (int reducer = 0; reducer < fused.reducers.count; reducer++) {
        Data sum;

        for (int source = 0; source < fused.sources.count; source++) {
            /* The root of a gather in place copies its own block onto itself. */
            const bool stays = schedules_[source].own_places[GPUCOLL_INPUT].space == GPUCOLL_OUTPUT;
            const uint64_t bytes = stays ? 0 : length(fused.lays_out ? source : reducer);

            if (bytes > 0 && fused.lays_out) {
                write_part(fused.reducers.first + reducer, source,
                           read_part(fused.sources.first + source, reducer, bytes));
            } else if (bytes > 0) {
                sum = combine(sum, read_part(fused.sources.first + source, reducer, bytes));
            }
        }
        if (!sum.empty() && fused.destinations.count == 0) {
            write_part(fused.reducers.first + reducer, 0, sum);
        }
        for (int i = 0; !sum.empty() && i < fused.destinations.count; i++) {
            const int rank = fused.destinations.first + i;

            write_part(rank >= fused.skipped_rank ? rank + 1 : rank, reducer, sum);
        }
    }
    for (const auto &[place, data] : writes) {
        REQUIRE(place.space == GPUCOLL_OUTPUT);
        write(place, data);
    }
}

/* Every slot is filled once and then emptied. */
void Machine::run_fused_list()
{
    std::map<std::pair<int, uint32_t>, Data> slots;

    for (const bool sends : {true, false}) {
        for (int rank = 0; rank < shape_.size; rank++) {
            const gpucoll_schedule_t &schedule = schedules_[rank];
            int listed = 0;

            for (uint32_t i = 0; i < schedule.move_count; i++) {
                const gpucoll_move_t &move = schedule.moves[i];
                const gpucoll_place_t *from = &schedule.places[move.first_place];
                const gpucoll_place_t &to = from[move.source_count];
                Data sum;

                if (sends != (to.space == GPUCOLL_SCRATCH)) {
                    continue;
                }
                REQUIRE(++listed <= GPUCOLL_MAX_FAN && from->rank == rank);
                if (sends) {
                    check_fused_scratch(move.bytes, to.block + 1);
                    REQUIRE(slots.emplace(std::pair{to.rank, to.block}, read(*from, move.bytes))
                                .second);
                    continue;
                }
                for (uint32_t source = 0; source < move.source_count; source++) {
                    sum = combine(sum, slots.at({rank, from[source].block}));
                    slots.erase({rank, from[source].block});
                }
                write(to, sum);
            }
        }
    }
    REQUIRE(slots.empty());
}

void Machine::run(bool reversed)
{
    std::vector<int> order(shape_.size);

    std::iota(order.begin(), order.end(), 0);
    if (reversed) {
        std::reverse(order.begin(), order.end());
    }
    for (uint64_t pass = 0; pass < choice_.passes; pass++) {
        for (const int rank : order) {
            gpucoll_plan_schedule(&shape_, &choice_, rank, pass, &schedules_[rank]);
            if (sabotage != nullptr) {
                sabotage(rank, &schedules_[rank]);
            }
        }
        const gpucoll_schedule_t &first = schedules_[0];
        for (uint32_t start = 0, end = 0; start < first.stage_count; start = ++end) {
            while (!first.stages[end].meet && end + 1 < first.stage_count) {
                end++;
            }
            if (first.stages[start].kind == GPUCOLL_STAGE_STEPS) {
                run_steps(start);
            } else if (first.stages[start].kind == GPUCOLL_STAGE_FUSED) {
                run_fused();
            } else if (first.stages[start].kind == GPUCOLL_STAGE_FUSED_LIST) {
                run_fused_list();
            } else {
                for (int i = 0; i < (first.lag + 1) * shape_.size; i++) {
                    const int rank = order[i % shape_.size];

                    REQUIRE(schedules_[rank].stage_count == first.stage_count &&
                            schedules_[rank].lag == first.lag);
                    for (uint32_t stage = start; stage <= end; stage++) {
                        REQUIRE(schedules_[rank].stages[stage].meet == first.stages[stage].meet);
                        run_moves(rank, stage, i / shape_.size);
                    }
                }
            }
        }
    }
}

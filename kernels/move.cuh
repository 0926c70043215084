/*
 * Moves by loads and stores: each reduces its sources in order and stores the result to every
 * destination. A destination may also be a source, since the thread that stores a
 * vector has loaded it from everywhere first.
 */
#ifndef GPUCOLL_KERNELS_MOVE_CUH
#define GPUCOLL_KERNELS_MOVE_CUH

#include "kernels/buffer.cuh"
#include "kernels/combine.cuh"
#include "kernels/frame.cuh"

namespace gpucoll
{

/* One block's part in one move. */
class Mover
{
  public:
    GPUCOLL_MEMBER explicit Mover(const gpucoll_move_arguments_t &arguments) : arguments_(arguments)
    {
        uint32_t index = 0;
        uint32_t end = block_count();

        for (uint32_t step = GPUCOLL_MAX_MOVES / 2; step > 0; step /= 2) {
            if (index + step >= arguments.move_count) {
                continue;
            }
            if (arguments.moves[index + step].first_block <= block_index()) {
                index += step;
            } else {
                end = arguments.moves[index + step].first_block;
            }
        }
        move_ = arguments.moves[index];
        block_ = block_index() - move_.first_block;
        blocks_ = end - move_.first_block;
    }

    GPUCOLL_MEMBER void run() const
    {
        const gpucoll_reduction_t reduction = arguments_.reduction;
        uint64_t done = 0;

        if (move_.source_count > 1 && arguments_.sums_in_floats) {
            return reduction.type == GPUCOLL_TYPE_FLOAT16 ? one_by_one(HalfSum<Float16>{})
                                                          : one_by_one(HalfSum<BFloat16>{});
        }
        /* With few sources, a thread takes several rows to keep eight loads in flight. */
        if (move_.aligned && move_.source_count == 1) {
            done = whole_vectors<8, 1>();
        } else if (move_.aligned && move_.source_count == 2) {
            done = whole_vectors<4, 2>();
        } else if (move_.aligned && move_.source_count <= 4) {
            done = whole_vectors<2, 4>();
        } else if (move_.aligned) {
            done = whole_vectors<1, 8>();
        }
        rest(done);
    }

  private:
    static constexpr uint64_t row_bytes = uint64_t{GPUCOLL_MOVE_THREADS} * GPUCOLL_VECTOR_BYTES;

    GPUCOLL_MEMBER uint64_t source(uint32_t i) const
    {
        return arguments_.addresses[move_.first_address + i];
    }

    GPUCOLL_MEMBER uint64_t destination(uint32_t i) const
    {
        return source(move_.source_count + i);
    }

    /* The blocks take rows in turn, so that the last few are spread over all. */
    GPUCOLL_MEMBER uint64_t first_offset() const
    {
        return block_ * row_bytes + thread_index() * sizeof(Vector);
    }

    GPUCOLL_MEMBER uint32_t pitch() const
    {
        return blocks_ * row_bytes;
    }

    /* One vector from each of `rows` rows before `end`, with `batch` sources' loads in flight. */
    template <int rows, int batch, typename Access>
    GPUCOLL_MEMBER void vectors(uint64_t offset, uint64_t end, Access access) const
    {
        const uint32_t left =
            end - offset < UINT32_MAX ? static_cast<uint32_t>(end - offset) : UINT32_MAX;
        Vector result[rows] = {};
        const auto store = [&](uint32_t i) {
            GPUCOLL_UNROLL
            for (int row = 0; row < rows; row++) {
                if (row * pitch() < left) {
                    access.store(destination(i) + offset + uint64_t{pitch()} * row, result[row]);
                }
            }
        };

        GPUCOLL_NO_UNROLL
        for (uint32_t first = 0; first < move_.source_count; first += batch) {
            Vector loaded[batch][rows] = {};
            GPUCOLL_UNROLL
            for (uint32_t i = 0; i < batch; i++) {
                GPUCOLL_UNROLL
                for (int row = 0; row < rows; row++) {
                    if (first + i < move_.source_count && row * pitch() < left) {
                        loaded[i][row] =
                            access.load(source(first + i) + offset + uint64_t{pitch()} * row);
                    }
                }
            }
            GPUCOLL_UNROLL
            for (uint32_t i = 0; i < batch; i++) {
                if (first + i == 0) {
                    memcpy(result, loaded[0], sizeof result);
                } else if (first + i < move_.source_count) {
                    /* Destination i - 1 may hold source i, which is loaded by now. */
                    if (move_.prefixes) {
                        store(first + i - 1);
                    }
                    combine(arguments_.reduction, result, loaded[i]);
                }
            }
        }
        GPUCOLL_NO_UNROLL
        for (uint32_t i = first_of_the_total(); i < move_.destination_count; i++) {
            store(i);
        }
    }

    /* The destinations from this one on get the reduction of all sources. */
    GPUCOLL_MEMBER uint32_t first_of_the_total() const
    {
        return move_.prefixes ? move_.source_count - 1 : 0;
    }

    /* The compact way, for an accumulator that is more than a vector. */
    template <typename Accumulator>
    GPUCOLL_MEMBER void one_by_one(Accumulator accumulator) const
    {
        for (uint64_t at = first_offset(); at < move_.bytes; at += pitch()) {
            const AnyBytes access{data_bytes(move_.bytes - at, arguments_.reduction.padding)};
            Vector next = access.load(source(0) + at);
            for (uint32_t i = 0; i < move_.source_count; i++) {
                const Vector loaded = next;
                if (i + 1 < move_.source_count) {
                    next = access.load(source(i + 1) + at);
                }
                accumulator.take(loaded, i == 0);
                if (i < first_of_the_total()) {
                    access.store(destination(i) + at, accumulator.result());
                }
            }
            const Vector total = accumulator.result();
            for (uint32_t i = first_of_the_total(); i < move_.destination_count; i++) {
                access.store(destination(i) + at, total);
            }
        }
    }

    /* Returns where they end. */
    template <int rows, int batch>
    GPUCOLL_MEMBER uint64_t whole_vectors() const
    {
        const uint64_t end = move_.bytes - move_.bytes % GPUCOLL_VECTOR_BYTES;

        for (uint64_t at = first_offset(); at < end; at += uint64_t{pitch()} * rows) {
            vectors<rows, batch>(at, end, WholeVectors{});
        }
        return end;
    }

    GPUCOLL_MEMBER void rest(uint64_t start) const
    {
        for (uint64_t at = start + first_offset(); at < move_.bytes; at += pitch()) {
            vectors<1, 4>(at, move_.bytes,
                          AnyBytes{data_bytes(move_.bytes - at, arguments_.reduction.padding)});
        }
    }

    const gpucoll_move_arguments_t &arguments_;
    gpucoll_bound_move_t move_;
    uint32_t block_;
    uint32_t blocks_;
};

GPUCOLL_ENTRY(gpucoll_move, gpucoll_move_arguments_t, GPUCOLL_MOVE_THREADS, 1)
{
    const Mover mover(arguments);

    run_once(arguments.frame, [&mover] { mover.run(); });
}

} // namespace gpucoll

#endif

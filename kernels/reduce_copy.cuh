/*
 * A move by loads and stores: it reduces its sources in order and stores the result to every
 * destination. A destination may also be a source, since the thread that stores a vector has loaded
 * it from everywhere first.
 */
#ifndef GPUCOLL_KERNELS_REDUCE_COPY_CUH
#define GPUCOLL_KERNELS_REDUCE_COPY_CUH

#include "kernels/arguments.h"
#include "kernels/buffer.cuh"
#include "kernels/combine.cuh"

namespace gpucoll
{

/* One thread's part in a move: a vector from every row. */
struct Move {
    uint64_t bytes;
    uint32_t first_offset; /* within the first row */
    uint32_t pitch;
    uint8_t source_count;
    uint8_t destination_count;
    bool aligned;  /* whole vectors can be loaded and stored at every address */
    bool prefixes; /* destination i gets the reduction of sources 0 to i, and may be source i + 1 */
};

/* Places have source(i) and destination(i). The kernel's arguments say how to reduce. */
template <typename Arguments, typename Places>
class ReduceCopy
{
  public:
    GPUCOLL_MEMBER ReduceCopy(const Arguments &arguments, const Move &move, const Places &places)
        : arguments_(arguments), move_(move), places_(places)
    {
    }

    GPUCOLL_MEMBER void run() const
    {
        uint64_t done = 0;

        if (move_.source_count > 1 && arguments_.sums_in_floats) {
            return arguments_.reduction.type == GPUCOLL_TYPE_FLOAT16 ? sum_halves<Float16>()
                                                                     : sum_halves<BFloat16>();
        }
        if (move_.aligned && move_.source_count == 1) {
            done = whole_vectors<1>();
        } else if (move_.aligned && move_.source_count == 2) {
            done = whole_vectors<2>();
        } else if (move_.aligned && move_.source_count <= 4) {
            done = whole_vectors<4>();
        } else if (move_.aligned) {
            done = whole_vectors<8>();
        }
        rest(done);
    }

  private:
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
                if (row * move_.pitch < left) {
                    access.store(places_.destination(i) + offset + uint64_t{move_.pitch} * row,
                                 result[row]);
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
                    if (first + i < move_.source_count && row * move_.pitch < left) {
                        loaded[i][row] = access.load(places_.source(first + i) + offset +
                                                     uint64_t{move_.pitch} * row);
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

    /* Vector by vector, since their sum takes twice the registers. */
    template <typename T>
    GPUCOLL_MEMBER void sum_halves() const
    {
        HalfSum sum;

        for (uint64_t at = move_.first_offset; at < move_.bytes; at += move_.pitch) {
            const AnyBytes access{data_bytes(move_.bytes - at, arguments_.reduction.padding)};
            Vector next = access.load(places_.source(0) + at);
            for (uint32_t i = 0; i < move_.source_count; i++) {
                const Vector loaded = next;
                if (i + 1 < move_.source_count) {
                    next = access.load(places_.source(i + 1) + at);
                }
                sum.take<T>(loaded, i == 0);
                if (i < first_of_the_total()) {
                    access.store(places_.destination(i) + at, sum.result<T>());
                }
            }
            const Vector total = sum.result<T>();
            for (uint32_t i = first_of_the_total(); i < move_.destination_count; i++) {
                access.store(places_.destination(i) + at, total);
            }
        }
    }

    /* Returns where they end. */
    template <int batch>
    GPUCOLL_MEMBER uint64_t whole_vectors() const
    {
        constexpr int rows = GPUCOLL_LOADS_IN_FLIGHT / batch;
        const uint64_t end = move_.bytes - move_.bytes % GPUCOLL_VECTOR_BYTES;

        for (uint64_t at = move_.first_offset; at < end; at += uint64_t{move_.pitch} * rows) {
            vectors<rows, batch>(at, end, WholeVectors{});
        }
        return end;
    }

    GPUCOLL_MEMBER void rest(uint64_t start) const
    {
        for (uint64_t at = start + move_.first_offset; at < move_.bytes; at += move_.pitch) {
            vectors<1, 4>(at, move_.bytes,
                          AnyBytes{data_bytes(move_.bytes - at, arguments_.reduction.padding)});
        }
    }

    const Arguments &arguments_;
    const Move move_;
    const Places places_;
};

} // namespace gpucoll

#endif

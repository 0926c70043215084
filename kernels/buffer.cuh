/* Vectors of a user's buffer, which may start anywhere, end mid-vector and hold padding. */
#ifndef GPUCOLL_KERNELS_BUFFER_CUH
#define GPUCOLL_KERNELS_BUFFER_CUH

#include "kernels/device.cuh"
#include "kernels/scratch.h"

namespace gpucoll
{

constexpr uint32_t whole_vector = 0xffff;

/* A bit for each byte of the next vector that is data, with `left` bytes to the buffer's end. */
GPUCOLL_INLINE uint32_t data_bytes(uint64_t left, uint32_t padding)
{
    return (left >= GPUCOLL_VECTOR_BYTES ? whole_vector : (1U << left) - 1) & ~padding;
}

GPUCOLL_OUTLINE uint32_t gather_word(uint64_t address, uint32_t bytes)
{
    uint32_t word = 0;
    GPUCOLL_UNROLL
    for (uint32_t i = 0; i < 4; i++) {
        if ((bytes >> i & 1) != 0) {
            word |= load_byte(address + i) << (8 * i);
        }
    }
    return word;
}

GPUCOLL_OUTLINE void scatter_word(uint64_t address, uint32_t bytes, uint32_t word)
{
    GPUCOLL_UNROLL
    for (uint32_t i = 0; i < 4; i++) {
        if ((bytes >> i & 1) != 0) {
            store_byte(address + i, word >> (8 * i));
        }
    }
}

/* Touches only the bytes named in `bytes`; the others read as zero. */
GPUCOLL_INLINE Vector load_buffer(uint64_t address, uint32_t bytes)
{
    if (bytes == whole_vector && address % GPUCOLL_VECTOR_BYTES == 0) {
        return load_payload(address);
    }
    Vector v{};
    GPUCOLL_UNROLL
    for (uint64_t i = 0; i < 4; i++) {
        const uint32_t word_bytes = bytes >> (4 * i) & 0xf;
        if (word_bytes == 0xf && address % 4 == 0) {
            v.word[i] = load_word(address + 4 * i);
        } else if (word_bytes != 0) {
            v.word[i] = gather_word(address + 4 * i, word_bytes);
        }
    }
    return v;
}

GPUCOLL_INLINE void store_buffer(uint64_t address, uint32_t bytes, Vector v)
{
    if (bytes == whole_vector && address % GPUCOLL_VECTOR_BYTES == 0) {
        store_payload(address, v);
        return;
    }
    GPUCOLL_UNROLL
    for (uint64_t i = 0; i < 4; i++) {
        const uint32_t word_bytes = bytes >> (4 * i) & 0xf;
        if (word_bytes == 0xf && address % 4 == 0) {
            store_word(address + 4 * i, v.word[i]);
        } else if (word_bytes != 0) {
            scatter_word(address + 4 * i, word_bytes, v.word[i]);
        }
    }
}

/* Ways to reach a buffer, for loops that are compiled once for each. */

struct WholeVectors {
    GPUCOLL_INLINE Vector load(uint64_t address)
    {
        return load_payload(address);
    }

    GPUCOLL_INLINE void store(uint64_t address, Vector v)
    {
        store_payload(address, v);
    }
};

struct WholeWords {
    uint32_t left; /* bytes to the buffer's end */

    GPUCOLL_MEMBER Vector load(uint64_t address) const
    {
        Vector v{};
        GPUCOLL_UNROLL
        for (uint64_t i = 0; i < 4; i++) {
            v.word[i] = 4 * i < left ? load_word(address + 4 * i) : 0;
        }
        return v;
    }

    GPUCOLL_MEMBER void store(uint64_t address, Vector v) const
    {
        GPUCOLL_UNROLL
        for (uint64_t i = 0; i < 4; i++) {
            if (4 * i < left) {
                store_word(address + 4 * i, v.word[i]);
            }
        }
    }
};

struct AnyBytes {
    uint32_t bytes;

    GPUCOLL_MEMBER Vector load(uint64_t address) const
    {
        return load_buffer(address, bytes);
    }

    GPUCOLL_MEMBER void store(uint64_t address, Vector v) const
    {
        store_buffer(address, bytes, v);
    }
};

/* These two are told how many bytes are left to the buffer's end. The first needs whole vectors. */

struct Streamed {
    GPUCOLL_MEMBER explicit Streamed(uint32_t /*padding*/) {}

    GPUCOLL_INLINE Vector load(uint64_t address, uint64_t /*left*/)
    {
        return load_streamed(address);
    }

    GPUCOLL_INLINE void store(uint64_t address, uint64_t /*left*/, Vector v)
    {
        store_streamed(address, v);
    }
};

struct Ragged {
    uint32_t padding;

    GPUCOLL_MEMBER explicit Ragged(uint32_t of_a_vector) : padding(of_a_vector) {}

    GPUCOLL_MEMBER Vector load(uint64_t address, uint64_t left) const
    {
        return load_buffer(address, data_bytes(left, padding));
    }

    GPUCOLL_MEMBER void store(uint64_t address, uint64_t left, Vector v) const
    {
        store_buffer(address, data_bytes(left, padding), v);
    }
};

} // namespace gpucoll

#endif

/* Stream memory operations: a stream writes a word, or waits until one compares. */
#include "test/sim/sim.h"

#include <type_traits>

namespace
{

constexpr unsigned most_in_a_batch = 255;

/* NULL unless it is an aligned word of device or pinned memory. A pool's does not count. */
template <typename Word>
Word *find_word(CUdeviceptr address)
{
    const auto allocation = sim::find_allocation(address);

    if (!allocation || !allocation->accessible || allocation->kind == sim::Kind::managed ||
        allocation->kind == sim::Kind::pool || address % sizeof(Word) != 0) {
        return nullptr;
    }
    return reinterpret_cast<Word *>(allocation->backing
                                        ? allocation->backing->data + (address - allocation->base)
                                        : reinterpret_cast<char *>(address));
}

template <typename Word>
Word *word_or_fault(CUdeviceptr address)
{
    Word *word = find_word<Word>(address);

    if (word == nullptr) {
        sim::fault("a stream memory operation on memory that was freed meanwhile", address);
    }
    return word;
}

template <typename Word>
bool compares(Word found, Word value, unsigned flags)
{
    switch (flags) {
    case CU_STREAM_WAIT_VALUE_EQ:
        return found == value;
    case CU_STREAM_WAIT_VALUE_AND:
        return (found & value) != 0;
    case CU_STREAM_WAIT_VALUE_NOR:
        return static_cast<Word>(~(found | value)) != 0;
    default:
        return static_cast<std::make_signed_t<Word>>(found - value) >= 0;
    }
}

using Steps = std::vector<sim::Work>;

template <typename Word>
CUresult add_wait(Steps &steps, CUdeviceptr address, Word value, unsigned flags)
{
    if ((flags & CU_STREAM_WAIT_VALUE_FLUSH) != 0) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    steps.emplace_back([=] {
        while (!compares(__atomic_load_n(word_or_fault<Word>(address), __ATOMIC_ACQUIRE), value,
                         flags)) {
            sim::pause();
        }
    });
    return find_word<Word>(address) != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

template <typename Word>
CUresult add_write(Steps &steps, CUdeviceptr address, Word value, unsigned flags)
{
    /* The driver refuses CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER. */
    if (flags != CU_STREAM_WRITE_VALUE_DEFAULT) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    steps.emplace_back(
        [=] { __atomic_store_n(word_or_fault<Word>(address), value, __ATOMIC_RELEASE); });
    return find_word<Word>(address) != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult add(Steps &steps, const CUstreamBatchMemOpParams &one)
{
    switch (one.operation) {
    case CU_STREAM_MEM_OP_WAIT_VALUE_32:
        return add_wait(steps, one.waitValue.address, one.waitValue.value, one.waitValue.flags);
    case CU_STREAM_MEM_OP_WAIT_VALUE_64:
        return add_wait(steps, one.waitValue.address, one.waitValue.value64, one.waitValue.flags);
    case CU_STREAM_MEM_OP_WRITE_VALUE_32:
        return add_write(steps, one.writeValue.address, one.writeValue.value, one.writeValue.flags);
    case CU_STREAM_MEM_OP_WRITE_VALUE_64:
        return add_write(steps, one.writeValue.address, one.writeValue.value64,
                         one.writeValue.flags);
    case CU_STREAM_MEM_OP_BARRIER:
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult enqueue_steps(CUstream stream, const Steps &steps)
{
    return sim::enqueue(stream, [steps] {
        for (const sim::Work &step : steps) {
            step();
        }
    });
}

} // namespace

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
    Steps steps;

    SIM_ENTER_CONTEXT();
    SIM_TRY(add_wait(steps, address, value, flags));
    return enqueue_steps(stream, steps);
}

CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags)
{
    Steps steps;

    SIM_ENTER_CONTEXT();
    SIM_TRY(add_wait(steps, address, value, flags));
    return enqueue_steps(stream, steps);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                              unsigned flags)
{
    Steps steps;

    SIM_ENTER_CONTEXT();
    SIM_TRY(add_write(steps, address, value, flags));
    return enqueue_steps(stream, steps);
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value,
                              unsigned flags)
{
    Steps steps;

    SIM_ENTER_CONTEXT();
    SIM_TRY(add_write(steps, address, value, flags));
    return enqueue_steps(stream, steps);
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *operations,
                            unsigned flags)
{
    Steps steps;

    SIM_ENTER_CONTEXT();
    if (count > most_in_a_batch || flags != 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    for (unsigned i = 0; i < count; i++) {
        SIM_TRY(add(steps, operations[i]));
    }
    return enqueue_steps(stream, steps);
}

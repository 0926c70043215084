/* Copies and fills. */
#include "test/sim/sim.h"

#include <algorithm>
#include <cstring>

namespace
{

/* Calls `visit` on each piece of a range, as the host reaches it. Unknown memory is pageable. */
template <typename Visit>
bool each_piece(uint64_t address, size_t bytes, Visit visit)
{
    for (size_t done = 0; done < bytes;) {
        const auto allocation = sim::find_allocation(address + done);
        if (!allocation && done == 0) {
            visit(reinterpret_cast<char *>(address), done, bytes);
            return true;
        }
        if (!allocation || !allocation->accessible ||
            (done > 0 && allocation->kind != sim::Kind::mapped)) {
            return false;
        }
        const size_t offset = address + done - allocation->base;
        const size_t piece = std::min(bytes - done, allocation->bytes - offset);
        visit(allocation->backing ? allocation->backing->data + offset
                                  : reinterpret_cast<char *>(address + done),
              done, piece);
        done += piece;
    }
    return true;
}

bool is_valid(uint64_t address, size_t bytes)
{
    return each_piece(address, bytes, [](char *, size_t, size_t) {});
}

template <typename Visit>
void visit_or_fault(uint64_t address, size_t bytes, Visit visit)
{
    if (!each_piece(address, bytes, visit)) {
        sim::fault("a copy of memory that was freed meanwhile", address);
    }
}

/* The driver copies within one GPU by a kernel. */
bool needs_an_sm(uint64_t to, uint64_t from)
{
    const auto a = sim::find_allocation(to);
    const auto b = sim::find_allocation(from);

    return a && b && a->backing && b->backing && a->backing->gpu == b->backing->gpu;
}

/* The driver takes all rows to be pageable if the first is, and the CPU cannot reach a GPU's. */
void check_last_row(uint64_t first, uint64_t distance)
{
    const auto last = sim::find_allocation(first + distance);

    if (!sim::find_allocation(first) && last && last->backing) {
        sim::fault("a 2D copy whose rows lead from pageable memory to a GPU's", first + distance);
    }
}

/* The driver leaves only downloads, and uploads that are long or have rows, to a copy engine. */
bool takes_a_time_slice(uint64_t to, uint64_t from, size_t bytes, bool has_rows)
{
    constexpr size_t most_inline_bytes = 24 << 10;
    const auto target = sim::find_allocation(to);
    const auto source = sim::find_allocation(from);

    return needs_an_sm(to, from) || (source && source->kind == sim::Kind::managed) ||
           (target && (target->kind == sim::Kind::managed ||
                       (target->backing && !has_rows && bytes <= most_inline_bytes)));
}

void copy(uint64_t to, uint64_t from, size_t bytes, bool has_rows = false)
{
    if (needs_an_sm(to, from)) {
        sim::await_free_sm();
    }
    if (takes_a_time_slice(to, from, bytes, has_rows)) {
        sim::time_slices++;
    }
    visit_or_fault(to, bytes, [from](char *target, size_t start, size_t length) {
        visit_or_fault(from + start, length, [target](char *source, size_t offset, size_t piece) {
            memmove(target + offset, source, piece);
        });
    });
}

/* A copy of pageable memory returns only when that memory is done with. */
CUresult submit(sim::Work work, uint64_t to, uint64_t from, CUstream stream)
{
    SIM_TRY(sim::enqueue(stream, std::move(work)));
    return sim::find_allocation(to) && sim::find_allocation(from) ? CUDA_SUCCESS
                                                                  : cuStreamSynchronize(stream);
}

template <typename Element>
CUresult fill(CUdeviceptr address, Element value, size_t count, CUstream stream)
{
    if (!is_valid(address, count * sizeof value)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    return sim::enqueue(stream, [=] {
        visit_or_fault(address, count * sizeof value, [value](char *data, size_t, size_t bytes) {
            std::fill_n(reinterpret_cast<Element *>(data), bytes / sizeof value, value);
        });
    });
}

uint64_t start_of(CUmemorytype type, const void *host, CUdeviceptr device)
{
    return type == CU_MEMORYTYPE_HOST ? reinterpret_cast<uint64_t>(host) : device;
}

} // namespace

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    SIM_ENTER_CONTEXT();
    if (!is_valid(to, bytes) || !is_valid(from, bytes)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    return submit([=] { copy(to, from, bytes); }, to, from, stream);
}

#if CUDA_VERSION >= 13000
/* A batch keeps no order, so this one runs backwards. */
CUresult cuMemcpyBatchAsync(CUdeviceptr *to, CUdeviceptr *from, size_t *bytes, size_t count,
                            CUmemcpyAttributes * /*attributes*/, size_t * /*firsts*/,
                            size_t /*attribute_count*/, CUstream stream)
{
    std::vector<sim::Work> copies;

    SIM_ENTER_CONTEXT();
    for (size_t i = count; i-- > 0;) {
        if (!is_valid(to[i], bytes[i]) || !is_valid(from[i], bytes[i])) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        copies.emplace_back([a = to[i], b = from[i], n = bytes[i]] { copy(a, b, n); });
    }
    return sim::enqueue(stream, [copies] {
        for (const sim::Work &one : copies) {
            one();
        }
    });
}
#endif

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *rectangle, CUstream stream)
{
    const CUDA_MEMCPY2D r = *rectangle;
    const uint64_t to =
        start_of(r.dstMemoryType, r.dstHost, r.dstDevice) + r.dstY * r.dstPitch + r.dstXInBytes;
    const uint64_t from =
        start_of(r.srcMemoryType, r.srcHost, r.srcDevice) + r.srcY * r.srcPitch + r.srcXInBytes;

    SIM_ENTER_CONTEXT();
    if (r.Height == 0 || !is_valid(to, (r.Height - 1) * r.dstPitch + r.WidthInBytes) ||
        !is_valid(from, (r.Height - 1) * r.srcPitch + r.WidthInBytes)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    const auto copy_rows = [=] {
        check_last_row(to, (r.Height - 1) * r.dstPitch);
        check_last_row(from, (r.Height - 1) * r.srcPitch);
        for (size_t row = 0; row < r.Height; row++) {
            copy(to + row * r.dstPitch, from + row * r.srcPitch, r.WidthInBytes, r.Height > 1);
        }
    };
    return submit(copy_rows, to, from, stream);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    SIM_TRY(cuMemcpyAsync(to, from, bytes, CU_STREAM_LEGACY));
    return cuStreamSynchronize(CU_STREAM_LEGACY);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes)
{
    return cuMemcpy(to, reinterpret_cast<CUdeviceptr>(from), bytes);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes)
{
    return cuMemcpy(reinterpret_cast<CUdeviceptr>(to), from, bytes);
}

/* Like the real one, it returns before the copy is made. */
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    return cuMemcpyAsync(to, from, bytes, CU_STREAM_LEGACY);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    return cuMemcpyAsync(to, reinterpret_cast<CUdeviceptr>(from), bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to), from, bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return cuMemcpyAsync(to, from, bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream)
{
    SIM_ENTER_CONTEXT();
    return fill(address, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream)
{
    SIM_ENTER_CONTEXT();
    return fill(address, value, count, stream);
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t count)
{
    return cuMemsetD8Async(address, value, count, CU_STREAM_LEGACY);
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t count)
{
    return cuMemsetD32Async(address, value, count, CU_STREAM_LEGACY);
}

/* Allocations. A device address is mapped PROT_NONE, so host code that touches one faults. */
#include "test/sim/sim.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <sys/mman.h>
#include <unistd.h>

using sim::Allocation;
using sim::Kind;

namespace
{

std::mutex table_lock;
auto &table = *new std::map<uint64_t, std::shared_ptr<Allocation>>;
std::atomic<size_t> bytes_in_use; /* mappings of other processes' memory included */

void *map_anonymous(size_t bytes, int protection)
{
    return mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

void release_addresses(const Allocation &allocation)
{
    if (allocation.kind != Kind::registered && allocation.kind != Kind::mapped) {
        munmap(reinterpret_cast<void *>(allocation.base), allocation.bytes);
    }
}

CUresult allocate_here(Kind kind, size_t bytes, CUdeviceptr *address)
{
    SIM_TRY(sim::check_no_capture());
    return sim::allocate(kind, bytes, sim::current()->device, address);
}

CUresult free_when_idle(const char *call, uint64_t base, std::initializer_list<Kind> kinds)
{
    SIM_TRY(sim::await_context(call));
    return sim::remove_allocation(base, kinds);
}

template <typename Value>
void put(void *data, Value value)
{
    memcpy(data, &value, sizeof value); // NOLINT(bugprone-sizeof-expression): handles are pointers
}

void read_attribute(const Allocation &allocation, CUpointer_attribute attribute, uint64_t address,
                    void *data)
{
    const Kind kind = allocation.kind;
    const bool on_host = kind == Kind::pinned || kind == Kind::registered;
    uint64_t range_base = allocation.base;
    size_t range_bytes = allocation.bytes;

    if (kind == Kind::mapped) {
        sim::find_reservation(address, &range_base, &range_bytes);
    }
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return put(data, allocation.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return put<unsigned>(data, on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return put(data, address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return put<uint64_t>(data, allocation.backing ? 0 : address);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return put(data, allocation.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return put(data, static_cast<unsigned>(kind == Kind::managed));
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return put(data, allocation.device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return put(data, static_cast<unsigned>(kind == Kind::device));
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return put(data, range_base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return put(data, range_bytes);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return put(data, allocation.base);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return put(data, allocation.bytes);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return put<uint64_t>(data, allocation.backing ? allocation.backing->handle_types : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return put<const void *>(data, kind == Kind::pool ? &table : nullptr);
    default:
        return;
    }
}

} // namespace

sim::Backing::Backing(int taken_descriptor, size_t size, int owning_gpu)
    : descriptor(taken_descriptor), bytes(size), gpu(owning_gpu),
      data(static_cast<char *>(
          mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)))
{
    if (data == MAP_FAILED) {
        fault("the host cannot back an allocation", size);
    }
    bytes_in_use += bytes;
}

sim::Backing::~Backing()
{
    munmap(data, bytes);
    close(descriptor);
    bytes_in_use -= bytes;
}

/* The owning GPU follows the data in the file, so that a descriptor alone can be imported. */
std::shared_ptr<sim::Backing> sim::Backing::create(size_t size, int owning_gpu)
{
    if (size > memory_bytes - std::min<size_t>(bytes_in_use, memory_bytes)) {
        return nullptr;
    }
    const int file = memfd_create("simulated GPU memory", MFD_CLOEXEC);
    if (file < 0) {
        return nullptr;
    }
    if (pwrite(file, &owning_gpu, sizeof owning_gpu, static_cast<off_t>(size)) < 0) {
        fault("the host cannot back an allocation", size);
    }
    return std::make_shared<Backing>(file, size, owning_gpu);
}

uint64_t sim::reserve_addresses(size_t bytes)
{
    /* Whole granules start on one, as the driver's do. */
    const size_t spare = bytes % granularity == 0 ? granularity : 0;
    auto *const first = static_cast<char *>(map_anonymous(bytes + spare, PROT_NONE));
    const size_t skipped = spare > 0 ? -reinterpret_cast<uint64_t>(first) % granularity : 0;

    munmap(first, skipped);
    munmap(first + skipped + bytes, spare - skipped);
    return reinterpret_cast<uint64_t>(first + skipped);
}

CUresult sim::allocate(Kind kind, size_t bytes, CUdevice device, CUdeviceptr *address)
{
    Allocation allocation{kind, 0, bytes, kind == Kind::pool ? nullptr : owner(), device, {}};

    if (bytes == 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (kind == Kind::pinned || kind == Kind::managed) {
        allocation.base = reinterpret_cast<uint64_t>(map_anonymous(bytes, PROT_READ | PROT_WRITE));
    } else {
        allocation.backing = Backing::create(bytes, physical_gpu(device));
        if (!allocation.backing) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        /* Fresh memory is not zero. */
        memset(allocation.backing->data, 0xa5, std::min<size_t>(bytes, 1 << 16));
        allocation.base = reserve_addresses(bytes);
    }
    add_allocation(allocation);
    *address = allocation.base;
    return CUDA_SUCCESS;
}

void sim::add_allocation(const Allocation &allocation)
{
    static uint64_t last_id;
    const std::lock_guard guard(table_lock);

    table[allocation.base] = std::make_shared<Allocation>(allocation);
    table[allocation.base]->id = ++last_id;
}

std::shared_ptr<Allocation> sim::find_allocation(uint64_t address)
{
    const std::lock_guard guard(table_lock);
    auto after = table.upper_bound(address);

    if (after == table.begin()) {
        return nullptr;
    }
    const auto &candidate = (--after)->second;
    return address - candidate->base < candidate->bytes ? candidate : nullptr;
}

std::shared_ptr<Allocation>
sim::find_allocation_if(const std::function<bool(const Allocation &)> &test)
{
    const std::lock_guard guard(table_lock);

    for (const auto &[base, allocation] : table) {
        if (test(*allocation)) {
            return allocation;
        }
    }
    return nullptr;
}

CUresult sim::remove_allocation(uint64_t base, std::initializer_list<Kind> kinds)
{
    const std::lock_guard guard(table_lock);
    const auto found = table.find(base);

    if (found == table.end() || std::count(kinds.begin(), kinds.end(), found->second->kind) == 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (--found->second->opens == 0) {
        release_addresses(*found->second);
        table.erase(found);
    }
    return CUDA_SUCCESS;
}

void sim::remove_allocations_of(CUcontext context)
{
    const auto belongs = [context](const Allocation &a) { return a.context == context; };

    while (const auto allocation = find_allocation_if(belongs)) {
        remove_allocation(allocation->base, {allocation->kind});
    }
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    SIM_ENTER_CONTEXT();
    return allocate_here(Kind::device, bytes, address);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned /*flags*/)
{
    SIM_ENTER_CONTEXT();
    return allocate_here(Kind::managed, bytes, address);
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned /*flags*/)
{
    SIM_ENTER_CONTEXT();
    return allocate_here(Kind::pinned, bytes, reinterpret_cast<CUdeviceptr *>(address));
}

CUresult cuMemAllocHost(void **address, size_t bytes)
{
    return cuMemHostAlloc(address, bytes, 0);
}

/* A captured allocation lives as long as its graph, whose launches share it. */
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream)
{
    SIM_ENTER_CONTEXT();
    SIM_TRY(sim::allocate(Kind::pool, bytes, sim::current()->device, address));
    sim::at_end_of_graph(stream, [base = *address] { sim::remove_allocation(base, {Kind::pool}); });
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    SIM_ENTER_CONTEXT();
    if (sim::is_capturing(stream)) {
        return sim::enqueue(stream, [] {});
    }
    return sim::enqueue(stream, [address] { sim::remove_allocation(address, {Kind::pool}); });
}

CUresult cuMemFree(CUdeviceptr address)
{
    SIM_ENTER_CONTEXT();
    return address == 0
               ? CUDA_SUCCESS
               : free_when_idle(__func__, address, {Kind::device, Kind::managed, Kind::pool});
}

CUresult cuMemFreeHost(void *address)
{
    SIM_ENTER_CONTEXT();
    return free_when_idle(__func__, reinterpret_cast<uint64_t>(address), {Kind::pinned});
}

CUresult cuMemHostRegister(void *address, size_t bytes, unsigned /*flags*/)
{
    const auto base = reinterpret_cast<uint64_t>(address);

    SIM_ENTER_CONTEXT();
    SIM_TRY(sim::check_no_capture());
    if (sim::find_allocation(base)) {
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    }
    sim::add_allocation({Kind::registered, base, bytes, sim::owner(), sim::current()->device, {}});
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address)
{
    SIM_ENTER_CONTEXT();
    return free_when_idle(__func__, reinterpret_cast<uint64_t>(address), {Kind::registered});
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned /*flags*/)
{
    SIM_ENTER_CONTEXT();
    *address = reinterpret_cast<CUdeviceptr>(host);
    return sim::find_allocation(*address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    SIM_ENTER_CONTEXT();
    *total_bytes = sim::memory_bytes;
    *free_bytes = sim::memory_bytes - std::min<size_t>(bytes_in_use, sim::memory_bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    SIM_ENTER_CONTEXT();
    const auto allocation = sim::find_allocation(address);
    if (!allocation) {
        return CUDA_ERROR_NOT_FOUND;
    }
    if (base != nullptr) {
        *base = allocation->base;
    }
    if (bytes != nullptr) {
        *bytes = allocation->bytes;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address)
{
    SIM_ENTER();
    const auto allocation = sim::find_allocation(address);
    if (!allocation) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    read_attribute(*allocation, attribute, address, data);
    return CUDA_SUCCESS;
}

/* For memory that it does not know, it succeeds and gives the type as 0. */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr address)
{
    SIM_ENTER();
    const auto allocation = sim::find_allocation(address);
    for (unsigned i = 0; i < count; i++) {
        if (allocation) {
            read_attribute(*allocation, attributes[i], address, data[i]);
        } else if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
            put(data[i], 0U);
        }
    }
    return CUDA_SUCCESS;
}

/* IPC handles and virtual memory management. An importer's mapping keeps freed memory alive. */
#include "test/sim/sim.h"

#include <algorithm>
#include <cstring>
#include <fcntl.h>
#include <map>
#include <mutex>
#include <string>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

using sim::Allocation;
using sim::Backing;
using sim::Kind;

namespace
{

struct IpcHandle {
    pid_t owner;
    int descriptor;
    ino_t file;
    uint64_t base;
    size_t bytes;
};

/* By the address of their mapping here. */
std::mutex opened_lock;
auto &opened_handles = *new std::map<CUdeviceptr, IpcHandle>;

bool overlaps_an_open_handle(const IpcHandle &handle, CUcontext context)
{
    const std::lock_guard guard(opened_lock);

    return std::any_of(opened_handles.begin(), opened_handles.end(), [&](const auto &entry) {
        const IpcHandle &other = entry.second;
        const auto mapping = sim::find_allocation(entry.first);

        return other.owner == handle.owner && other.base < handle.base + handle.bytes &&
               handle.base < other.base + other.bytes && mapping &&
               mapping->kind == Kind::imported && mapping->context == context;
    });
}

using Memory = std::shared_ptr<Backing>;

std::mutex reservations_lock;
auto &reservations = *new std::map<uint64_t, size_t>;

struct stat status_of(int descriptor)
{
    struct stat status {
    };
    fstat(descriptor, &status);
    return status;
}

/* Takes over the descriptor. */
Memory import(int descriptor)
{
    int gpu = 0;
    const off_t bytes = status_of(descriptor).st_size - static_cast<off_t>(sizeof gpu);

    if (bytes <= 0 || pread(descriptor, &gpu, sizeof gpu, bytes) < 0) {
        close(descriptor);
        return nullptr;
    }
    return std::make_shared<Backing>(descriptor, bytes, gpu);
}

CUresult hand_out(const Memory &backing, CUmemGenericAllocationHandle *handle, CUresult otherwise)
{
    if (!backing) {
        return otherwise;
    }
    *handle = reinterpret_cast<CUmemGenericAllocationHandle>(new sim::Handle{backing});
    return CUDA_SUCCESS;
}

const sim::Handle &contents_of(CUmemGenericAllocationHandle handle)
{
    return *reinterpret_cast<sim::Handle *>(handle);
}

/* Calls `visit` on the mappings that tile a range. */
CUresult each_mapping(uint64_t base, size_t bytes,
                      const std::function<CUresult(Allocation &)> &visit)
{
    for (uint64_t at = base; at < base + bytes;) {
        const auto mapping = sim::find_allocation(at);
        if (!mapping || mapping->kind != Kind::mapped || mapping->base != at) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        SIM_TRY(visit(*mapping));
        at += mapping->bytes;
    }
    return CUDA_SUCCESS;
}

} // namespace

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    SIM_ENTER_CONTEXT();
    const auto allocation = sim::find_allocation(address);
    if (!allocation || allocation->kind != Kind::device) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    const int descriptor = allocation->backing->descriptor;
    const IpcHandle contents{getpid(), descriptor, status_of(descriptor).st_ino, allocation->base,
                             allocation->bytes};
    *handle = {};
    memcpy(handle, &contents, sizeof contents);
    return CUDA_SUCCESS;
}

/* A memory file stands in for the dma-buf. Its position tells where in it the range starts. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t bytes,
                                       CUmemRangeHandleType type, unsigned long long /*flags*/)
{
    SIM_ENTER_CONTEXT();
    const auto allocation = sim::find_allocation(address);
    const size_t page = getpagesize();

    if (type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || !allocation ||
        (address | bytes) % page != 0 ||
        (allocation->kind != Kind::device && allocation->kind != Kind::mapped) ||
        !allocation->backing || address + bytes >= allocation->base + allocation->bytes + page) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    const std::string path = "/proc/self/fd/" + std::to_string(allocation->backing->descriptor);
    const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);

    lseek(descriptor, static_cast<off_t>(address - allocation->base), SEEK_SET);
    *static_cast<int *>(handle) = descriptor;
    return descriptor >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned /*flags*/)
{
    IpcHandle contents{};

    SIM_ENTER_CONTEXT();
    SIM_TRY(sim::check_no_capture());
    memcpy(&contents, &handle, sizeof contents);
    if (contents.owner == getpid()) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    CUcontext context = sim::owner();
    if (const auto opened = sim::find_allocation_if([&](const Allocation &a) {
            return a.kind == Kind::imported && a.context == context &&
                   status_of(a.backing->descriptor).st_ino == contents.file;
        })) {
        opened->opens++;
        *address = opened->base;
        return CUDA_SUCCESS;
    }
    if (overlaps_an_open_handle(contents, context)) {
        return CUDA_ERROR_ALREADY_MAPPED;
    }
    const std::string path =
        "/proc/" + std::to_string(contents.owner) + "/fd/" + std::to_string(contents.descriptor);
    const Memory backing = import(open(path.c_str(), O_RDWR | O_CLOEXEC));
    if (!backing || status_of(backing->descriptor).st_ino != contents.file) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (!sim::can_map(context->device, backing->gpu)) {
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    }
    *address = sim::reserve_addresses(backing->bytes);
    sim::add_allocation(
        {Kind::imported, *address, backing->bytes, context, context->device, backing});
    const std::lock_guard guard(opened_lock);

    opened_handles[*address] = contents;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    SIM_ENTER_CONTEXT();
    SIM_TRY(sim::await_context(__func__));
    SIM_TRY(sim::remove_allocation(address, {Kind::imported}));
    const std::lock_guard guard(opened_lock);

    if (!sim::find_allocation(address)) {
        opened_handles.erase(address);
    }
    return CUDA_SUCCESS;
}

bool sim::find_reservation(uint64_t address, uint64_t *base, size_t *bytes)
{
    const std::lock_guard guard(reservations_lock);
    auto after = reservations.upper_bound(address);

    if (after == reservations.begin() || address - (--after)->first >= after->second) {
        return false;
    }
    *base = after->first;
    *bytes = after->second;
    return true;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp * /*kind*/,
                                       CUmemAllocationGranularity_flags /*option*/)
{
    SIM_ENTER();
    *granularity = sim::granularity;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t /*alignment*/,
                             CUdeviceptr /*wish*/, unsigned long long /*flags*/)
{
    SIM_ENTER();
    const std::lock_guard guard(reservations_lock);
    *address = sim::reserve_addresses(bytes);
    reservations[*address] = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
    SIM_ENTER();
    const std::lock_guard guard(reservations_lock);
    if (reservations.erase(address) == 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    munmap(reinterpret_cast<void *>(address), bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long /*flags*/)
{
    SIM_ENTER();
    if (bytes == 0 || bytes % sim::granularity != 0 || !sim::is_device(properties->location.id)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    const Memory backing = Backing::create(bytes, sim::physical_gpu(properties->location.id));
    if (backing) {
        backing->handle_types = properties->requestedHandleTypes;
    }
    return hand_out(backing, handle, CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    SIM_ENTER();
    delete reinterpret_cast<sim::Handle *>(handle);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    SIM_ENTER();
    const auto mapping = sim::find_allocation(reinterpret_cast<uint64_t>(address));
    return hand_out(mapping && mapping->kind == Kind::mapped ? mapping->backing : nullptr, handle,
                    CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long /*flags*/)
{
    SIM_ENTER();
    if (contents_of(handle).multicast) {
        return sim::export_multicast(*contents_of(handle).multicast,
                                     static_cast<int *>(descriptor));
    }
    if ((contents_of(handle).backing->handle_types & type) == 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    *static_cast<int *>(descriptor) =
        fcntl(contents_of(handle).backing->descriptor, F_DUPFD_CLOEXEC, 0);
    return *static_cast<int *>(descriptor) >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                        CUmemAllocationHandleType /*type*/)
{
    SIM_ENTER();
    const auto number = static_cast<int>(reinterpret_cast<intptr_t>(descriptor));
    if (const auto object = sim::import_multicast(number)) {
        *handle = reinterpret_cast<CUmemGenericAllocationHandle>(new sim::Handle{nullptr, object});
        return CUDA_SUCCESS;
    }
    return hand_out(import(fcntl(number, F_DUPFD_CLOEXEC, 0)), handle, CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/)
{
    uint64_t base = 0;
    size_t reserved = 0;

    SIM_ENTER();
    const auto &object = contents_of(handle).multicast;

    SIM_TRY(object ? sim::check_mappable(*object, bytes) : CUDA_SUCCESS);
    if (offset != 0 || (!object && bytes != contents_of(handle).backing->bytes) ||
        sim::find_allocation(address) || !sim::find_reservation(address, &base, &reserved) ||
        address + bytes > base + reserved) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    Allocation mapping{Kind::mapped, address, bytes, nullptr, 0, contents_of(handle).backing};
    mapping.accessible = false;
    mapping.multicast = object;
    sim::add_allocation(mapping);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access,
                        size_t /*count*/)
{
    SIM_ENTER();
    return each_mapping(address, bytes, [access](Allocation &mapping) {
        mapping.device = access->location.id;
        mapping.accessible = mapping.multicast ? sim::has_joined(*mapping.multicast, mapping.device)
                                               : sim::can_map(mapping.device, mapping.backing->gpu);
        return mapping.accessible ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
    });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    SIM_ENTER();
    return each_mapping(address, bytes, [](Allocation &mapping) {
        return sim::remove_allocation(mapping.base, {Kind::mapped});
    });
}

/* What gpucoll assumes of the driver. It runs on the simulator and on the real one alike. */
#include "test/support/support.h"

#include <pthread.h>
#include <stdatomic.h>

#include "opal/mca/common/gpucoll/cuda/idle.h"

typedef struct attributes {
    unsigned type;
    unsigned managed;
    unsigned ipc;
    CUcontext context;
    uint64_t id;
    uint64_t base;
    size_t bytes;
    CUmemoryPool pool;
    uint64_t handle_types;
    size_t mapping_bytes;
} attributes_t;

static CUresult ask(const void *address, attributes_t *a)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                   CU_POINTER_ATTRIBUTE_CONTEXT,
                                   CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                   CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                                   CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
                                   CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    void *values[] = {&a->type, &a->managed, &a->ipc,  &a->context,      &a->id,
                      &a->base, &a->bytes,   &a->pool, &a->handle_types, &a->mapping_bytes};

    *a = (attributes_t){0};
    return cuPointerGetAttributes(COUNT(names), names, values, (CUdeviceptr)address);
}

static uint64_t id_of(const void *address)
{
    attributes_t attributes;

    CUDA(ask(address, &attributes));
    return attributes.id;
}

static void check_attributes(kind_t kind)
{
    const buffer_t buffer = buffer_create(kind, 1000, 0);
    const bool vmm = kind == VMM || kind == PRIVATE_VMM || kind == SPLIT_VMM;
    attributes_t a;

    CUDA(cuCtxSetCurrent(NULL));
    CUDA(ask(buffer.data, &a));
    CUDA(cuCtxSetCurrent(context));
    CHECK((a.type == CU_MEMORYTYPE_DEVICE) == (kind < PINNED));
    CHECK((a.managed != 0) == (kind == MANAGED) && (a.ipc != 0) == (kind == DEVICE));
    CHECK((a.pool != NULL) == (kind == POOL));
    CHECK(a.context == (vmm || kind == POOL || kind == HOST ? NULL : context));
    CHECK(kind == HOST ||
          (a.id != 0 && a.base == buffer.base && a.bytes == buffer.reserved + (vmm ? 2 << 20 : 0)));
    CHECK(!vmm || a.mapping_bytes == 2 << 20);
    CHECK(!vmm ||
          (a.handle_types == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) == (kind != PRIVATE_VMM));
    CHECK((kind != DEVICE && kind != POOL) ||
          cuStreamWriteValue32(CU_STREAM_LEGACY, (CUdeviceptr)buffer.data, 0, 0) ==
              (kind == POOL ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS));
    CUDA(cuCtxSynchronize());
    buffer_destroy(&buffer);
    CUDA(cuCtxSynchronize());
    CHECK(kind == HOST || id_of(buffer.data) != a.id);
}

/* A range of VMM mappings is known by the ids of its pieces. */
static void check_ids_of_pieces(void)
{
    const size_t piece = 2 << 20;
    CUdeviceptr base;

    CUDA(cuMemAddressReserve(&base, 2 * piece, 0, 0, 0));
    map_piece(base, piece, true);
    map_piece(base + piece, piece, true);
    const unsigned long long first = id_of((void *)base);
    const unsigned long long second = id_of((char *)base + piece);

    CUDA(cuMemUnmap(base + piece, piece));
    map_piece(base + piece, piece, true);
    CHECK(first != second && id_of((void *)base) == first && id_of((char *)base + piece) != second);
    CUDA(cuMemUnmap(base, 2 * piece));
    CUDA(cuMemAddressFree(base, 2 * piece));
}

static void hold(void *released)
{
    while (!*(atomic_bool *)released) {
        sleep_ms(1);
    }
}

static void check_streams(void)
{
    atomic_bool released = false;
    CUstreamCaptureStatus capture;
    CUstream own;
    CUstream blocking;
    CUgraph graph;

    CUDA(cuStreamCreate(&own, CU_STREAM_NON_BLOCKING));
    CUDA(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    CUDA(cuLaunchHostFunc(CU_STREAM_LEGACY, hold, &released));
    CHECK(cuStreamQuery(CU_STREAM_LEGACY) == CUDA_ERROR_NOT_READY);
    CUDA(cuStreamQuery(own));
    released = true;
    CUDA(cuStreamSynchronize(CU_STREAM_LEGACY));

    CUDA(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    CUDA(cuStreamEndCapture(blocking, &graph));
}

/* A second opening gives the same address, and the mapping outlives the owner's free. */
static void check_ipc(void)
{
    const buffer_t own = ints_create(DEVICE, 1000);
    CUipcMemHandle handle;
    CUdeviceptr mapped[2];

    ints_fill(&own, 0, rank);
    CUDA(cuCtxSynchronize());
    CUDA(cuIpcGetMemHandle(&handle, own.base));
    MPI_Sendrecv_replace(&handle, sizeof handle, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) {
        CUDA(cuIpcOpenMemHandle(&mapped[i], handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    }
    CHECK(mapped[0] == mapped[1]);
    CUDA(cuIpcCloseMemHandle(mapped[1]));
    MPI_Barrier(MPI_COMM_WORLD);
    buffer_destroy(&own);
    MPI_Barrier(MPI_COMM_WORLD);
    ints_expect_sum(&(buffer_t){(char *)mapped[0] + GUARD_BYTES, own.bytes, DEVICE, 0, 0}, 1,
                    1 - rank);
    CUDA(cuIpcCloseMemHandle(mapped[0]));
}

static void check_reset(void)
{
    const buffer_t pinned = ints_create(PINNED, 1);
    const buffer_t vmm = ints_create(VMM, 1);
    unsigned long long ids[2];

    CUDA(cuCtxGetId(context, &ids[0]));
    CUDA(cuDevicePrimaryCtxReset(device));
    CHECK(id_of(pinned.data) == 0 && id_of(vmm.data) != 0);
    open_gpu();
    CUDA(cuCtxGetId(context, &ids[1]));
    CHECK(ids[0] != ids[1]);
}

typedef struct ending {
    const resident_t *resident;
    atomic_bool has_begun;
} ending_t;

static void *end_later(void *state)
{
    ending_t *ending = state;

    sleep_ms(50);
    ending->has_begun = true;
    __atomic_store_n(ending->resident->flag, 1, __ATOMIC_RELEASE);
    return NULL;
}

/* The work is in a non-blocking stream, and has nothing to do with the memory. */
static void check_waits(const resident_t *resident)
{
    static _Alignas(4096) char page[4096];
    const buffer_t buffers[] = {ints_create(DEVICE, 1), ints_create(PINNED, 1)};

    CUDA(cuMemHostRegister(page, sizeof page, 0));
    for (int i = 0; i <= COUNT(buffers); i++) {
        ending_t ending = {resident, false};
        pthread_t thread;

        resident_start(resident);
        pthread_create(&thread, NULL, end_later, &ending);
        if (i < COUNT(buffers)) {
            buffer_destroy(&buffers[i]);
        } else {
            CUDA(cuMemHostUnregister(page));
        }
        CHECK(ending.has_begun);
        pthread_join(thread, NULL);
        resident_end(resident);
    }
}

/* The question is harmless until there is a capture, which the graphs' numbers give away. */
static void check_idleness(const resident_t *resident)
{
    gpucoll_context_t *record;
    CUgraph graph;

    CUDA(cuCtxSynchronize());
    CHECK(gpucoll_context_current(NULL, &record) == GPUCOLL_OK);
    CHECK(gpucoll_context_idleness(record) == GPUCOLL_CONTEXT_IDLE);
    resident_start(resident);
    CHECK(gpucoll_context_idleness(record) == GPUCOLL_CONTEXT_BUSY);
    resident_end(resident);
    CHECK(gpucoll_context_idleness(record) == GPUCOLL_CONTEXT_IDLE);

    CUDA(cuStreamBeginCapture(resident->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK(gpucoll_context_idleness(record) == GPUCOLL_CONTEXT_MAY_BE_CAPTURING);
    CUDA(cuStreamEndCapture(resident->stream, &graph));
    CUDA(cuStreamBeginCapture(resident->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK(gpucoll_driver.cuCtxRecordEvent(context, record->all_work) ==
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CHECK(cuStreamEndCapture(resident->stream, &graph) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

/* The probe waits for the work, and meanwhile captures begin and end, and copies run. */
static void check_idle_probe(const resident_t *resident)
{
    const buffer_t buffer = ints_create(DEVICE, 1);
    gpucoll_context_t *record;
    CUstream stream;
    CUgraph graph;

    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(gpucoll_context_current(NULL, &record) == GPUCOLL_OK);
    CHECK(!gpucoll_context_proves_idle(record));
    gpucoll_idle_probe_stock(record->idle_probe);
    resident_start(resident);
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK(!gpucoll_context_proves_idle(record));
    CUDA(cuStreamEndCapture(stream, &graph));
    CUDA(cuMemsetD8Async((CUdeviceptr)buffer.data, 0, buffer.bytes, stream));
    CUDA(cuStreamSynchronize(stream));
    CHECK(!gpucoll_context_proves_idle(record));
    resident_end(resident);
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    while (!gpucoll_context_proves_idle(record)) {
        sleep_ms(1);
    }
    CUDA(cuStreamEndCapture(stream, &graph));
}

/* A green context's memory is the primary one's, and its legacy stream is its own. */
static void check_green(void)
{
    const green_t green = green_create();
    const buffer_t buffer = ints_create(DEVICE, 1);
    atomic_bool released = false;
    attributes_t attributes;

    CUDA(cuLaunchHostFunc(CU_STREAM_LEGACY, hold, &released));
    CUDA(cuCtxSetCurrent(context));
    CUDA(cuStreamQuery(CU_STREAM_LEGACY));
    released = true;
    CUDA(cuCtxSynchronize());
    green_destroy(green);
    CUDA(ask(buffer.data, &attributes));
    CHECK(attributes.context == context);
}

TEST(driver_contract_on_contexts, WITH_GPU)
{
    const resident_t resident = resident_create();

    if (!gpucoll_driver_load() || gpucoll_driver.cuCtxRecordEvent == NULL) {
        skip("the driver cannot tell whether a context is idle");
    }
    check_waits(&resident);
    check_idleness(&resident);
    check_idle_probe(&resident);
    check_green();
}

TEST(driver_contract, WITHOUT_CUDA)
{
    attributes_t attributes;

    CHECK(ask(&rank, &attributes) == CUDA_ERROR_NOT_INITIALIZED);
    open_gpu();
    for (kind_t kind = 0; kind < KINDS; kind++) {
        check_attributes(kind);
    }
    check_ids_of_pieces();
    check_streams();
    check_ipc();
    check_reset();
}

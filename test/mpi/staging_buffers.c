/* The host copies of staged calls: how long they are, and what their addresses may be taken for. */
#include "test/support/calls.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum { RANKS = 3, INTS = 4, PIECE = INTS * sizeof(int), GRANULE = 2 << 20, APART = 512 << 20 };

/* A piece for each rank, far apart, with no memory between them. */
static char *reserve_pieces(bool on_gpu)
{
    const CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = location};
    const CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const size_t bytes = (size_t)RANKS * APART;
    CUdeviceptr base;

    if (!on_gpu) {
        char *memory = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        for (size_t at = 0; at < bytes; at += APART) {
            CHECK(mprotect(memory + at, PIECE, PROT_READ | PROT_WRITE) == 0);
        }
        return memory;
    }
    CUDA(cuMemAddressReserve(&base, bytes, 0, 0, 0));
    for (size_t at = 0; at < bytes; at += APART) {
        CUmemGenericAllocationHandle handle;

        CUDA(cuMemCreate(&handle, GRANULE, &properties, 0));
        CUDA(cuMemMap(base + at, GRANULE, 0, handle, 0));
        CUDA(cuMemSetAccess(base + at, GRANULE, &access, 1));
    }
    return (char *)base;
}

static void copy(void *to, const void *from, size_t bytes)
{
    CUDA(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, bytes));
    CUDA(cuStreamSynchronize(NULL));
}

static size_t address_space(void)
{
    FILE *file = fopen("/proc/self/statm", "r");
    char line[100];

    CHECK(file != NULL && fgets(line, sizeof line, file) != NULL);
    fclose(file);
    return strtoul(line, NULL, 10) * (size_t)getpagesize();
}

static size_t most_address_space;
static MPI_Datatype reduced_type;

/* Keeps the lower rank's first int, so it does not commute, and adds the others. */
static void combine(void *in, void *inout, int *count, MPI_Datatype *type)
{
    MPI_Aint lower;
    MPI_Aint extent;
    int bytes;

    CHECK(*type == reduced_type);
    MPI_Type_get_extent(*type, &lower, &extent);
    MPI_Type_size(*type, &bytes);
    /* One element with several pieces is as long in our hands as in the program's. */
    if (bytes == PIECE) {
        most_address_space = MAX(most_address_space, address_space());
    }
    for (MPI_Aint i = 0; i < *count * (MPI_Aint)(bytes / PIECE); i++) {
        const MPI_Aint offset = i * (bytes == PIECE ? extent : APART);
        const int *from = (int *)((char *)in + offset);
        int *into = (int *)((char *)inout + offset);

        for (int k = 0; k < INTS; k++) {
            into[k] = from[k] + (k == 0 ? 0 : into[k]);
        }
    }
}

typedef enum { BY_VECTOR, BY_EXTENT, BY_NEGATIVE_EXTENT, BY_DISPLACEMENTS } spacing_t;

/* `distance` is from one piece to the next. An even call's block is one piece, or else all. */
static void describe_side(side_t *side, collective_t collective, spacing_t spacing, void *first,
                          MPI_Aint distance)
{
    const bool takes_all = collective == BCAST || collective == ALLREDUCE || collective == SCAN;
    MPI_Datatype piece;
    MPI_Datatype type;

    MPI_Type_contiguous(INTS, MPI_INT, &piece);
    if (spacing == BY_VECTOR) {
        MPI_Type_create_hvector(RANKS, 1, distance, piece, &type);
    } else {
        MPI_Type_create_resized(piece, 0, spacing == BY_DISPLACEMENTS ? PIECE : distance, &type);
    }
    MPI_Type_commit(&type);
    MPI_Type_free(&piece);
    side->buffer = first;
    for (int i = 0; i < RANKS; i++) {
        side->types[i] = type;
        side->counts[i] = takes_all && spacing != BY_VECTOR ? RANKS : 1;
        side->displacements[i] = (int)(i * distance / (collective == ALLTOALLW ? 1 : PIECE));
    }
}

static void combine_dense(void *in, void *inout, int *count, MPI_Datatype *type)
{
    int bytes;

    MPI_Type_size(*type, &bytes);
    for (int i = 0; i < *count * bytes / (int)sizeof(int); i++) {
        ((int *)inout)[i] = ((int *)in)[i] + (i % INTS == 0 ? 0 : ((int *)inout)[i]);
    }
}

/* Against the same call on dense host memory. A persistent request keeps its staging buffer. */
static void check_far_apart(char *const *pieces, collective_t collective, spacing_t spacing)
{
    const MPI_Aint distance = spacing == BY_NEGATIVE_EXTENT ? -APART : APART;
    char *firsts[2];
    int dense[2][RANKS][INTS];
    call_t far = {.collective = collective};
    call_t near = far;
    MPI_Request request;

    for (int side = 0; side < 2; side++) {
        firsts[side] = pieces[side] + (distance < 0 ? (RANKS - 1) * APART : 0);
        describe_side(side == 0 ? &far.send : &far.receive, collective, spacing, firsts[side],
                      distance);
        describe_side(side == 0 ? &near.send : &near.receive, collective, spacing, dense[side],
                      PIECE);
        for (int i = 0; i < RANKS * INTS; i++) {
            dense[side][i / INTS][i % INTS] = 1000 * side + 100 * rank + i;
        }
        for (int i = 0; i < RANKS; i++) {
            copy(firsts[side] + i * distance, dense[side][i], PIECE);
        }
    }
    MPI_Op_create(combine, 0, &far.op);
    MPI_Op_create(combine_dense, 0, &near.op);
    reduced_type = far.receive.types[0];
    CHECK(call_make(&near, PERSISTENT, MPI_COMM_WORLD) == MPI_SUCCESS);

    const size_t before = most_address_space = address_space();

    CHECK(call_begin(&far, PERSISTENT, MPI_COMM_WORLD, &request) == MPI_SUCCESS);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (MAX(most_address_space, address_space()) > before + APART / 2) {
        fail("collective %d with spacing %d takes as much memory as it spans", collective, spacing);
    }
    MPI_Request_free(&request);
    for (int i = 0; i < RANKS; i++) {
        int found[INTS];

        copy(found, firsts[1] + i * distance, PIECE);
        if (memcmp(found, dense[1][i], PIECE) != 0) {
            fail("collective %d with spacing %d is wrong in piece %d", collective, spacing, i);
        }
    }
}

/* The first call makes threads and streams, which take addresses too. */
static void warm_up(void)
{
    const buffer_t buffer = ints_create(DEVICE, INTS);
    const call_t call = {.collective = BCAST, .receive = {buffer.data, {INTS}, .types = {MPI_INT}}};

    CHECK(size == RANKS);
    CHECK(call_make(&call, PERSISTENT, MPI_COMM_WORLD) == MPI_SUCCESS);
    buffer_destroy(&buffer);
}

static void check_far_apart_reductions(char *const *pieces)
{
    for (spacing_t spacing = 0; spacing < BY_DISPLACEMENTS; spacing++) {
        check_far_apart(pieces, ALLREDUCE, spacing);
        check_far_apart(pieces, SCAN, spacing);
        if (spacing != BY_VECTOR) {
            check_far_apart(pieces, REDUCE_SCATTER, spacing);
        }
    }
}

TEST(staging_grows_with_the_data, WITH_GPU)
{
    char *const pieces[] = {reserve_pieces(true), reserve_pieces(true)};

    warm_up();
    check_far_apart(pieces, BCAST, BY_VECTOR);
    for (spacing_t spacing = BY_EXTENT; spacing <= BY_NEGATIVE_EXTENT; spacing++) {
        check_far_apart(pieces, BCAST, spacing);
        check_far_apart(pieces, ALLGATHER, spacing);
        check_far_apart(pieces, ALLTOALL, spacing);
    }
    check_far_apart(pieces, GATHERV, BY_DISPLACEMENTS);
    check_far_apart(pieces, SCATTERV, BY_DISPLACEMENTS);
    check_far_apart(pieces, ALLTOALLV, BY_DISPLACEMENTS);
    check_far_apart(pieces, ALLTOALLW, BY_DISPLACEMENTS);
    check_far_apart_reductions(pieces);
}

TEST(serial_reductions_grow_with_the_data, WITH_GPU)
{
    char *const pieces[] = {reserve_pieces(rank == 1), reserve_pieces(rank == 1)};

    warm_up();
    check_far_apart_reductions(pieces);
}

static MPI_Datatype ints_at(int count, const int *lengths, const MPI_Aint *places)
{
    MPI_Datatype type;

    MPI_Type_create_hindexed(count, lengths, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Each spans terabytes, and together they span more than there are addresses. */
TEST(many_types_over_host_and_gpu, WITH_GPU)
{
    enum { CALLS = 12 };
    static int headers[CALLS][INTS];
    buffer_t bodies[CALLS];
    MPI_Request requests[CALLS];

    for (int i = 0; i < CALLS; i++) {
        bodies[i] = ints_create(DEVICE, INTS + i);
        ints_fill(&bodies[i], 0, rank + i);
        headers[i][INTS - 1] = rank + i;
        MPI_Datatype type = ints_at(2, (int[]){INTS, INTS + i},
                                    (MPI_Aint[]){(MPI_Aint)headers[i], (MPI_Aint)bodies[i].data});

        PERSISTENT(Bcast)(MPI_BOTTOM, 1, type, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[i]);
        MPI_Type_free(&type);
    }
    MPI_Startall(CALLS, requests);
    MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < CALLS; i++) {
        CHECK(headers[i][INTS - 1] == i);
        ints_expect_sum(&bodies[i], 1, i);
        MPI_Request_free(&requests[i]);
    }
}

/* The buffer arguments are `lower` bytes below the data, which the datatypes make up for. */
static void check_allgather(form_t form, MPI_Aint send_lower, const buffer_t *output,
                            MPI_Aint receive_lower)
{
    static int salt;
    const buffer_t input = ints_create(DEVICE, INTS);
    const buffer_t block = ints_create(HOST, INTS);
    const call_t call = {.collective = ALLGATHER,
                         .send = {(void *)((MPI_Aint)input.data - send_lower),
                                  {1},
                                  .types = {ints_at(1, (int[]){INTS}, &send_lower)}},
                         .receive = {(void *)((MPI_Aint)output->data - receive_lower),
                                     {1},
                                     .types = {ints_at(1, (int[]){INTS}, &receive_lower)}}};

    ints_fill(&input, 0, ++salt + rank);
    CHECK(call_make(&call, form, MPI_COMM_WORLD) == MPI_SUCCESS);
    char *found = buffer_read(output);

    for (int i = 0; i < size; i++) {
        buffer_write(&block, found + i * PIECE);
        ints_expect_sum(&block, 1, salt + i);
    }
    free(found);
    type_release(call.send.types[0]);
    type_release(call.receive.types[0]);
    buffer_destroy(&input);
    buffer_destroy(&block);
}

TEST(staged_arguments_never_meet_each_other, WITH_GPU)
{
    const buffer_t output = ints_create(DEVICE, size * INTS);

    for (MPI_Aint lower = 0; lower <= 8 * PIECE; lower += PIECE) {
        for (form_t form = 0; form < FORMS; form++) {
            check_allgather(form, 0, &output, lower);
            check_allgather(form, -lower, &output, 0);
        }
    }
}

static MPI_Aint seen_by_the_op;

static void note_address(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)inout;
    (void)count;
    (void)type;
    seen_by_the_op = (MPI_Aint)in;
}

/* An op shows where a staging buffer lies, and the next call's is likely to lie there too. */
TEST(staged_arguments_never_meet_the_programs, WITH_GPU)
{
    const buffer_t on_gpu = ints_create(DEVICE, size * INTS);
    const buffer_t on_host = ints_create(HOST, size * INTS);
    MPI_Op op;

    MPI_Op_create(note_address, 1, &op);
    MPI_Reduce_local(on_gpu.data, on_host.data, INTS, MPI_INT, op);
    for (MPI_Aint near = seen_by_the_op; near < seen_by_the_op + 4 * PIECE; near += PIECE) {
        check_allgather(BLOCKING, near - (MPI_Aint)MPI_IN_PLACE, &on_gpu, 0);
        check_allgather(BLOCKING, near, &on_gpu, 0);
        check_allgather(BLOCKING, 0, &on_host, (MPI_Aint)on_host.data - near);
    }
    MPI_Op_free(&op);
}

/* Its second quarter is registered, and so is its last. */
static int *partly_registered(size_t bytes)
{
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CUDA(cuMemHostRegister(memory + bytes / 4, bytes / 4, 0));
    CUDA(cuMemHostRegister(memory + bytes / 4 * 3, bytes / 4, 0));
    return (int *)memory;
}

/* One type names both memories, so the driver copies the host's part too. */
TEST(host_memory_registered_in_part, WITH_GPU)
{
    enum { QUARTER = 16384, ALL = 4 * QUARTER };
    int *host = partly_registered(ALL * sizeof(int));
    const buffer_t body = ints_create(DEVICE, INTS);

    for (int start = 5; start < ALL; start += QUARTER) {
        for (int stride = INTS; stride <= 2 * INTS; stride += INTS) {
            const int rows = (ALL - start) / stride;
            MPI_Datatype types[] = {MPI_DATATYPE_NULL, MPI_INT};
            MPI_Datatype both;

            for (int i = 0; i < ALL; i++) {
                host[i] = rank == 0 ? i : -1;
            }
            ints_fill(&body, 0, rank);
            MPI_Type_vector(rows, INTS, stride, MPI_INT, &types[0]);
            MPI_Type_create_struct(2, (int[]){1, INTS},
                                   (MPI_Aint[]){(MPI_Aint)&host[start], (MPI_Aint)body.data}, types,
                                   &both);
            MPI_Type_commit(&both);
            MPI_Bcast(MPI_BOTTOM, 1, both, 0, MPI_COMM_WORLD);
            for (int i = 0; rank > 0 && i < ALL; i++) {
                const bool sent =
                    i >= start && (i - start) / stride < rows && (i - start) % stride < INTS;

                CHECK(host[i] == (sent ? i : -1));
            }
            ints_expect_sum(&body, 1, 0);
            MPI_Type_free(&both);
            MPI_Type_free(&types[0]);
        }
    }
}

/* Two pieces of one length are the rows of a 2D block, if the second is not too far on. */
TEST(rows_from_host_memory_to_a_gpu, WITH_GPU)
{
    enum { TRIES = 1000 };
    const buffer_t on_gpu = ints_create(DEVICE, INTS);
    char *on_host = MAP_FAILED;

    for (size_t i = 1; on_host == MAP_FAILED; i++) {
        /* In the end any place will do. */
        on_host = mmap((void *)(on_gpu.base / GRANULE * GRANULE - i * GRANULE), PIECE,
                       PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (i < TRIES ? MAP_FIXED_NOREPLACE : 0), -1, 0);
    }
    MPI_Datatype type =
        ints_at(2, (int[]){INTS, INTS}, (MPI_Aint[]){(MPI_Aint)on_host, (MPI_Aint)on_gpu.data});

    on_host[PIECE - 1] = (char)(rank + 1);
    ints_fill(&on_gpu, 0, rank);
    MPI_Bcast(MPI_BOTTOM, 1, type, 0, MPI_COMM_WORLD);
    CHECK(on_host[PIECE - 1] == 1);
    ints_expect_sum(&on_gpu, 1, 0);
    MPI_Type_free(&type);
}

/* Rank 2's block lies behind one of 2 GiB, where no int reaches. */
static void check_displacement_past_an_int(collective_t collective, const buffer_t *input,
                                           const buffer_t *output)
{
    enum { LONG = INT32_MAX - 7 };
    const MPI_Aint origin = 1 << 30;
    const int lengths[] = {LONG, 16, 16};
    char found[16];
    call_t call = {.collective = collective,
                   .send.buffer = input->data,
                   .receive.buffer = output->data + (rank == 0 ? origin : 0)};
    MPI_Aint at = 0;

    for (int i = 0; i < RANKS; at += lengths[i++]) {
        call.send.types[i] = call.receive.types[i] = MPI_BYTE;
        call.send.counts[i] = i == 0 ? lengths[rank] : 0;
        call.receive.counts[i] = rank == 0 ? lengths[i] : 0;
        call.receive.displacements[i] = rank == 0 ? (int)(at - origin) : 0;
    }
    CHECK(call_make(&call, NONBLOCKING, MPI_COMM_WORLD) == MPI_SUCCESS);
    for (int i = 0; rank == 0 && i < RANKS; i++) {
        copy(found, output->data + LONG + (i - 1) * sizeof found, sizeof found);
        CHECK(found[0] == i + 1 && found[sizeof found - 1] == i + 1);
    }
}

TEST(staged_displacements_past_an_int, WITH_GPU)
{
    const size_t bytes = rank == 0 ? (size_t)INT32_MAX + 64 : 64;
    buffer_t buffers[2] = {{.bytes = bytes}, {.bytes = bytes}};

    CHECK(size == RANKS);
    CUDA(cuMemAlloc((CUdeviceptr *)&buffers[0].data, bytes));
    CUDA(cuMemAlloc((CUdeviceptr *)&buffers[1].data, bytes));
    CUDA(cuMemsetD8((CUdeviceptr)buffers[0].data, (unsigned char)(rank + 1), bytes));
    for (collective_t collective = ALLTOALLV; collective <= ALLTOALLW; collective++) {
        CUDA(cuMemsetD8((CUdeviceptr)buffers[1].data, 0, bytes));
        check_displacement_past_an_int(collective, &buffers[0], &buffers[1]);
    }
}

! Collectives and messages on GPU memory through mpi_f08. Arrays stand for device addresses, and are never read.
program modern_fortran
    use, intrinsic :: iso_c_binding
    use mpi_f08
    implicit none

    include "with_fortran.inc"

    real(c_double), pointer, contiguous :: input(:), output(:)
    real(c_double), allocatable :: values(:)
    type(MPI_Datatype), allocatable :: types(:)
    integer, allocatable :: ones(:), places(:)
    type(MPI_Request) :: request
    type(MPI_Message) :: message
    type(MPI_Status) :: status
    type(c_ptr) :: results
    integer :: rank, ranks, i

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    call open_gpu(rank)
    values = [(100 * rank + i, i = 0, ranks - 1)]
    call c_f_pointer(to_gpu(values, ranks), input, [ranks])
    results = to_gpu(values, ranks)
    call c_f_pointer(results, output, [ranks])

    call MPI_Allreduce(MPI_IN_PLACE, output, ranks, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD)
    call from_gpu(values, results, ranks)
    if (any(values /= [(100 * (ranks - 1) + i, i = 0, ranks - 1)])) error stop "allreduce"

    allocate (types(ranks))
    call MPI_Type_contiguous(1, MPI_DOUBLE_PRECISION, types(1))
    call MPI_Type_commit(types(1))
    types = types(1)
    ones = [(1, i = 1, ranks)]
    places = [(8 * i, i = 0, ranks - 1)]
    call MPI_Ialltoallw(input, ones, places, types, output, ones, places, types, MPI_COMM_WORLD, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call from_gpu(values, results, ranks)
    if (any(values /= [(100 * i + rank, i = 0, ranks - 1)])) error stop "ialltoallw"

    call MPI_Isend(input, ranks, MPI_DOUBLE_PRECISION, mod(rank + 1, ranks), 0, MPI_COMM_WORLD, request)
    call MPI_Mprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, message, status)
    call MPI_Mrecv(output, ranks, MPI_DOUBLE_PRECISION, message, MPI_STATUS_IGNORE)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call from_gpu(values, results, ranks)
    if (any(values /= [(100 * status%MPI_SOURCE + i, i = 0, ranks - 1)])) error stop "mrecv"
    call MPI_Finalize()
end program

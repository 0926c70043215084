! Wrapped calls through mpi_f08, on one rank. Arrays stand for device addresses, and are never read.
program fortran
    use, intrinsic :: iso_c_binding
    use mpi_f08
    implicit none

    include "../mpi/with_fortran.inc"

    real(c_double), pointer, contiguous, asynchronous :: array(:), packed(:)
    real(c_double) :: values(4) = [1, 2, 3, 4]
    type(MPI_Datatype) :: odd
    type(MPI_Request) :: request
    type(MPI_File) :: file
    type(c_ptr) :: address
    character(4096) :: path
    integer :: position = 0

    call MPI_Init()
    call open_gpu(0)
    address = to_gpu(values, 4)
    call c_f_pointer(address, array, [4])
    call c_f_pointer(to_gpu(0 * values, 4), packed, [4])
    call MPI_Type_vector(2, 1, 2, MPI_DOUBLE_PRECISION, odd)
    call MPI_Type_commit(odd)

    call MPI_Pack(array, 1, odd, packed, 32, position, MPI_COMM_WORLD)
    call MPI_Sendrecv_replace(packed, position, MPI_PACKED, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE)

    call get_command_argument(1, path)
    call MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
    call MPI_File_write_all(file, packed, position, MPI_BYTE, MPI_STATUS_IGNORE)
    call MPI_File_iread_at(file, 0_MPI_OFFSET_KIND, array, 2, MPI_DOUBLE_PRECISION, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call MPI_File_close(file)

    call from_gpu(values, address, 4)
    if (any(values /= [1, 3, 3, 4])) error stop "wrong values"
    call MPI_Finalize()
end program

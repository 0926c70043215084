! The functions of with_fortran.c.
interface
    subroutine open_gpu(rank) bind(c, name="fortran_open_gpu")
        import
        integer(c_int), value :: rank
    end subroutine
    type(c_ptr) function to_gpu(values, count) bind(c, name="fortran_to_gpu")
        import
        real(c_double) :: values(*)
        integer(c_int), value :: count
    end function
    subroutine from_gpu(values, address, count) bind(c, name="fortran_from_gpu")
        import
        real(c_double) :: values(*)
        type(c_ptr), value :: address
        integer(c_int), value :: count
    end subroutine
end interface

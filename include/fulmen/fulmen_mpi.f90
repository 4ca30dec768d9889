! Training from Fortran on several processes. A program that uses this must link an MPI library.
module fulmen_mpi
  use, intrinsic :: iso_c_binding
  use fulmen
  implicit none
  private
  public :: create_on

  interface
    integer(c_int) function c_create_on(config, communicator, handle) bind(c, name="fulmen_create_on_fortran")
      import
      character(kind=c_char), intent(in) :: config(*)
      integer(c_int), value :: communicator
      type(c_ptr), intent(out) :: handle
    end function
    subroutine c_destroy(handle) bind(c, name="fulmen_destroy")
      import
      type(c_ptr), value :: handle
    end subroutine
  end interface

contains

  ! As trainer%create, but all ranks of the communicator train one model, each on its own batches. With mpi_f08, pass
  ! the communicator's mpi_val.
  subroutine create_on(trainer, config, communicator, stat, errmsg)
    type(fulmen_trainer), intent(inout) :: trainer
    character(*), intent(in) :: config
    integer, intent(in) :: communicator
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(c_ptr) :: handle
    call fulmen_check(c_create_on(trim(config)//c_null_char, int(communicator, c_int), handle), stat, errmsg)
    if (.not. c_associated(handle)) return
    call c_destroy(trainer%handle)
    trainer%handle = handle
  end subroutine
end module

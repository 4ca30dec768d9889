! Takes steps through the Fortran module, for hosts.cpp.
subroutine steps(handle, inputs, targets, width, rows, count) bind(c)
  use, intrinsic :: iso_c_binding
  use fulmen
  implicit none
  type(c_ptr), value :: handle
  integer(c_int), value :: width, rows, count
  real(c_float), intent(in) :: inputs(width, rows), targets(width, rows)
  type(fulmen_trainer) :: trainer
  real :: loss
  integer :: i

  trainer%handle = handle
  do i = 1, count
    call trainer%step(inputs, targets, loss)
  end do
end subroutine

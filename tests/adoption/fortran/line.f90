program line
  use fulmen
  implicit none
  type(fulmen_trainer) :: trainer
  real :: x(1, 2) = reshape([-1, 1], [1, 2]), y(1, 2)
  integer :: i

  call trainer%create("line.yaml")
  do i = 1, 50
    call trainer%step(x, 2*x + 1)
  end do
  call trainer%predict(3*x, y)
  call trainer%finish()
  if (all(abs(y(1, :) - [-5, 7]) < 1e-4)) print *, "the line is learnt"
end program

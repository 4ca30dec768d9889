! Each rank sees one point, so only together can they learn the line through both.
program ranks
  use fulmen
  use fulmen_mpi
  implicit none
  include "mpif.h"
  external :: mpi_init, mpi_comm_rank, mpi_comm_dup, mpi_finalize
  type(fulmen_trainer) :: trainer
  real :: x(1, 1), y(1, 1)
  integer :: rank, communicator, i, error

  call mpi_init(error)
  call mpi_comm_dup(mpi_comm_world, communicator, error)
  call mpi_comm_rank(communicator, rank, error)
  ! [create]
  call create_on(trainer, "line.yaml", communicator)
  ! [/create]
  call create_on(trainer, "absent.yaml", communicator, stat=error)  ! leaves the trainer as it is
  if (error == 0) error stop "a config that is not there has been accepted"
  print "(a, i0)", "from step ", trainer%global_step()
  x = 2*rank - 1
  call trainer%step(x, spread(x(:, 1), 2, 1 + rank), stat=error)
  if (error /= fulmen_misconfigured) error stop "one rank's mistake has not reached all"
  do i = 1, 50
    call trainer%step(x, 2*x + 1)
  end do
  call trainer%validate(x, 2*x + 1)
  if (rank == 0) call trainer%predict(x, y)
  call trainer%predict(-3*x, y)
  call trainer%finish()
  if (all(abs(y - (1 - 6*x)) < 1e-4)) print "(a)", "the line is learnt"
  call mpi_finalize(error)
end program

! Each call of the module, and each kind of mistake. It stops at the first check that fails.
program calls
  use, intrinsic :: iso_fortran_env, only: real64
  use fulmen
  implicit none
  type(fulmen_trainer) :: trainer
  real(real64) :: x(3, 4, 5), y(2, 4, 5), bias(2, 1), weight(2, 3), unit(3, 3), wide(6, 4, 5), answer(2, 4, 5), loss, held
  real :: narrow(3, 1), narrow_answer(2, 1)
  character(300) :: message
  integer :: stat, i, j
  logical :: exists

  call trainer%step(x, y, stat=stat, errmsg=message)
  call refused(fulmen_misconfigured, "never created")
  call trainer%create("absent.yaml", stat, message)
  call check(stat /= 0 .and. index(message, "absent.yaml") > 0, message)
  call write_config("model: {widths: [3, 2]}", "precison: float64")
  call trainer%create("run.yaml", stat, message)
  call refused(fulmen_misconfigured, "precison")
  call write_config("model: {widths: [3, 2]}", "precision: float64")
  call trainer%create("run.yaml  ")

  ! The model is linear, so its answers show its weights.
  unit = 0
  call trainer%predict(unit(:, 1:1), bias)
  do i = 1, 3
    unit(i, i) = 1
  end do
  call trainer%predict(unit, weight)
  weight = weight - spread(bias(:, 1), 2, 3)
  x = reshape([(sin(1.0_real64*i), i=1, size(x))], shape(x))
  y = reshape([(cos(2.0_real64*i), i=1, size(y))], shape(y))
  do j = 1, 5
    answer(:, :, j) = matmul(weight, x(:, :, j)) + spread(bias(:, 1), 2, 4)
  end do
  call trainer%validate(x, y, held)
  call trainer%step(x, y, loss)
  call check(abs(loss - sum((answer - y)**2)/size(y)) < 1e-12, "the loss")
  call check(abs(held - loss) < 1e-12, "the validation's loss")

  ! One step of SGD, by hand.
  answer = 0.25_real64*2*(answer - y)/size(y)
  weight = weight - matmul(reshape(answer, [2, 20]), transpose(reshape(x, [3, 20])))
  bias(:, 1) = bias(:, 1) - sum(reshape(answer, [2, 20]), 2)
  wide(::2, :, :) = x
  call trainer%predict(wide(::2, :, :), answer)
  call check(all(abs(answer(:, 2, 3) - matmul(weight, x(:, 2, 3)) - bias(:, 1)) < 1e-12), "the update")

  call trainer%step(y, y, stat=stat, errmsg=message)
  call refused(fulmen_misconfigured, "[5, 4, 2]")
  call trainer%step(x, y(:, :, 1:1), stat=stat, errmsg=message)
  call refused(fulmen_misconfigured, "targets")
  call trainer%step(x(:, :, 1:0), y(:, :, 1:0), stat=stat, errmsg=message)
  call refused(fulmen_misconfigured, "no elements")
  narrow = 0
  call trainer%predict(narrow, narrow_answer, stat, message)
  call refused(fulmen_misconfigured, "float64")
  call trainer%save("run.yaml/no.ckpt", stat, message)
  call refused(fulmen_io_error, "run.yaml")
  call check(trainer%global_step() == 1, "a refused step is none")

  call trainer%log("energy", 1.5_real64)
  call trainer%save("own.ckpt")
  call trainer%export("model.safetensors")
  call trainer%export("model.c", x)
  inquire (file="model.h", exist=exists)
  call check(exists, "the exported C")
  do while (.not. trainer%should_stop())
    call trainer%step(x, y)
  end do
  call trainer%predict(x, y)
  call trainer%finish()
  call trainer%step(x, y, stat=stat, errmsg=message)
  call refused(fulmen_misconfigured, "has finished")

  call trainer%create("run.yaml")
  call check(trainer%global_step() == 30, "the resumed step")
  call trainer%predict(x, answer)
  call check(all(abs(answer - y) < 1e-14), "the resumed weights")
  print "(a)", "all is well"
  call trainer%step(y, y)

contains

  subroutine write_config(first, second)
    character(*), intent(in) :: first, second
    integer :: file
    open (newunit=file, file="run.yaml", status="replace")
    write (file, "(a)") first, second, "optimizer: {name: sgd, lr: 0.25}", "trainer: {max_steps: 30}"
    close (file)
  end subroutine

  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (.not. holds) error stop "wrong: "//what
  end subroutine

  subroutine refused(status, cause)
    integer, intent(in) :: status
    character(*), intent(in) :: cause
    call check(stat == status .and. index(message, cause) > 0, cause//" in "//trim(message))
  end subroutine
end program

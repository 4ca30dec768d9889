! Solves the heat equation on plates with cold edges. Meanwhile a U-Net learns to leap over 16 of the solver's steps,
! and at the end it takes the solver's place. docs/fortran.md tells how to build it.
program heat
  implicit none
  integer, parameter :: n = 32, plates = 8, leap = 16

  call simulate()

contains

  subroutine simulate()
    ! [train]
    use fulmen
    type(fulmen_trainer) :: trainer
    real, dimension(n, n, 1, plates) :: before, after, guess
    real :: loss
    integer :: i

    call trainer%create("heat.yaml")
    print "(a, i0)", "from step ", trainer%global_step()
    do while (.not. trainer%should_stop())
      call light_spots(after, int(trainer%global_step()))
      do i = 1, 5
        before = after
        call solve(after)
        call trainer%step(before, after, loss)
      end do
      if (mod(int(trainer%global_step()), 250) == 0) print "(a, es9.2)", "loss", loss
    end do
    ! [/train]

    call light_spots(after, -1)
    guess = after
    ! [use]
    do i = 1, 5
      before = guess
      call trainer%predict(before, guess)
    end do
    call trainer%export("unet.safetensors")
    call trainer%finish()
    ! [/use]
    do i = 1, 5
      call solve(after)
    end do
    print "(a, f7.4)", "after five leaps, the network's relative error ", norm2(guess - after)/norm2(after)
  end subroutine

  ! Explicit steps with a five-point stencil.
  subroutine solve(u)
    real, intent(inout) :: u(:, :, :, :)
    integer :: step
    do step = 1, leap
      u = u + 0.1*(eoshift(u, 1, dim=1) + eoshift(u, -1, dim=1) + eoshift(u, 1, dim=2) + eoshift(u, -1, dim=2) - 4*u)
    end do
  end subroutine

  ! Three hot spots on each plate. The seed chooses them, so a resumed run sees what an unbroken one would.
  subroutine light_spots(u, seed)
    real, intent(out) :: u(:, :, :, :)
    integer, intent(in) :: seed
    real :: spot(3)
    integer :: length, plate, k, x, y
    call random_seed(size=length)
    call random_seed(put=[(seed + 7919*k, k=1, length)])
    u = 0
    do plate = 1, plates
      do k = 1, 3
        call random_number(spot)
        do concurrent(x=1:n, y=1:n)
          u(x, y, 1, plate) = u(x, y, 1, plate) + 1/(1 + ((x - n*spot(1))**2 + (y - n*spot(2))**2)/(20 + 40*spot(3)))**4
        end do
      end do
    end do
  end subroutine
end program

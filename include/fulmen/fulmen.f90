! Training from Fortran, over <fulmen/c.h>. docs/fortran.md shows it at work.
!
! The model sees an array's dimensions in reverse order, so that nothing is copied: fields(x, y, channel, sample) is a
! tensor [sample, channel, y, x]. A call that fails sets `stat` and `errmsg`, as `allocate` does. Without `stat` it
! stops the program.
module fulmen
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit, int64, real32, real64
  implicit none
  private
  public :: fulmen_trainer, fulmen_check, fulmen_misconfigured, fulmen_io_error, fulmen_failed

  integer, parameter :: fulmen_misconfigured = 1, fulmen_io_error = 2, fulmen_failed = 3

  type :: fulmen_trainer
    type(c_ptr) :: handle = c_null_ptr  ! A function of yours may set it, through fulmen::create_handle.
  contains
    procedure :: create, log => log_value, save => save_checkpoint, finish, global_step, should_stop
    generic :: step => step_32, step_64
    generic :: validate => validate_32, validate_64
    generic :: predict => predict_32, predict_64
    generic :: export => export_weights, export_32, export_64
    procedure, private :: step_32, step_64, validate_32, validate_64, predict_32, predict_64
    procedure, private :: export_weights, export_32, export_64
  end type

  ! DLPack's DLTensor on the CPU, and then room for its shape.
  type, bind(c) :: tensor
    type(c_ptr) :: data = c_null_ptr
    integer(c_int32_t) :: device_type = 1, device_id = 0, ndim = 0
    integer(c_int8_t) :: code = 2, bits = 0
    integer(c_int16_t) :: lanes = 1
    type(c_ptr) :: shape = c_null_ptr, strides = c_null_ptr
    integer(c_int64_t) :: byte_offset = 0
    integer(c_int64_t) :: sizes(15) = 0
  end type

  abstract interface
    integer(c_int) function on_batch(handle, inputs, targets, loss) bind(c)
      import
      type(c_ptr), value :: handle, inputs, targets
      real(c_double), intent(inout) :: loss
    end function
  end interface
  procedure(on_batch), bind(c, name="fulmen_step") :: c_step
  procedure(on_batch), bind(c, name="fulmen_validate") :: c_validate

  interface
    integer(c_int) function c_create(config, handle) bind(c, name="fulmen_create")
      import
      character(kind=c_char), intent(in) :: config(*)
      type(c_ptr), intent(out) :: handle
    end function
    integer(c_int) function c_predict(handle, inputs, outputs) bind(c, name="fulmen_predict")
      import
      type(c_ptr), value :: handle, inputs, outputs
    end function
    integer(c_int) function c_log(handle, name, number) bind(c, name="fulmen_log")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: name(*)
      real(c_double), value :: number
    end function
    integer(c_int) function c_save(handle, path) bind(c, name="fulmen_save")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: path(*)
    end function
    integer(c_int) function c_export(handle, path, example) bind(c, name="fulmen_export")
      import
      type(c_ptr), value :: handle, example
      character(kind=c_char), intent(in) :: path(*)
    end function
    integer(c_int) function c_progress(handle, step, stops) bind(c, name="fulmen_progress")
      import
      type(c_ptr), value :: handle, step, stops
    end function
    integer(c_int) function c_finish(handle) bind(c, name="fulmen_finish")
      import
      type(c_ptr), value :: handle
    end function
    subroutine c_destroy(handle) bind(c, name="fulmen_destroy")
      import
      type(c_ptr), value :: handle
    end subroutine
    type(c_ptr) function c_error() bind(c, name="fulmen_error")
      import
    end function
    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  ! Turns the status of a C call into `stat` and `errmsg`, or stops the program. Use it for your own C calls too.
  subroutine fulmen_check(status, stat, errmsg)
    integer(c_int), intent(in) :: status
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    character(kind=c_char), pointer :: letters(:)
    character(:), allocatable :: message
    if (present(stat)) stat = status
    if (status == 0) return
    call c_f_pointer(c_error(), letters, [strlen(c_error())])
    allocate (character(size(letters)) :: message)
    message = transfer(letters, message)
    if (present(errmsg)) errmsg = message
    if (present(stat)) return
    write (error_unit, "(a)") message
    error stop 1
  end subroutine

  ! Describes an array of real numbers, with its dimensions reversed.
  type(tensor) function array(numbers, bits)
    type(*), intent(in), contiguous, target :: numbers(..)
    integer, intent(in) :: bits
    integer :: d
    if (size(numbers, kind=int64) > 0) array%data = c_loc(numbers)
    array%ndim = rank(numbers)
    array%bits = int(bits, c_int8_t)
    do d = 1, rank(numbers)
      array%sizes(rank(numbers) + 1 - d) = size(numbers, d, kind=c_int64_t)
    end do
  end function

  ! The shape points into the tensor itself, so it is set only once the tensor has its final place.
  type(c_ptr) function address_of(own)
    type(tensor), intent(inout), target :: own
    own%shape = c_loc(own%sizes)
    address_of = c_loc(own)
  end function

  subroutine run_batch(action, handle, inputs, targets, loss, stat, errmsg)
    procedure(on_batch) :: action
    type(c_ptr), intent(in) :: handle
    type(tensor), value, target :: inputs, targets
    real(c_double), intent(out) :: loss
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    loss = 0
    call fulmen_check(action(handle, address_of(inputs), address_of(targets), loss), stat, errmsg)
  end subroutine

  ! A trainer that is there already stays unless the new one can be made.
  subroutine create(self, config, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    character(*), intent(in) :: config
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(c_ptr) :: handle
    call fulmen_check(c_create(trim(config)//c_null_char, handle), stat, errmsg)
    if (.not. c_associated(handle)) return
    call c_destroy(self%handle)
    self%handle = handle
  end subroutine

  ! Fortran has no templates, so each call that takes arrays comes in both precisions.
  subroutine step_32(self, inputs, targets, loss, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    real(real32), intent(in), contiguous, target :: inputs(..), targets(..)
    real(real32), intent(out), optional :: loss
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    real(c_double) :: own
    call run_batch(c_step, self%handle, array(inputs, 32), array(targets, 32), own, stat, errmsg)
    if (present(loss)) loss = real(own, real32)
  end subroutine

  subroutine step_64(self, inputs, targets, loss, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    real(real64), intent(in), contiguous, target :: inputs(..), targets(..)
    real(real64), intent(out), optional :: loss
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    real(c_double) :: own
    call run_batch(c_step, self%handle, array(inputs, 64), array(targets, 64), own, stat, errmsg)
    if (present(loss)) loss = real(own, real64)
  end subroutine

  subroutine validate_32(self, inputs, targets, loss, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    real(real32), intent(in), contiguous, target :: inputs(..), targets(..)
    real(real32), intent(out), optional :: loss
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    real(c_double) :: own
    call run_batch(c_validate, self%handle, array(inputs, 32), array(targets, 32), own, stat, errmsg)
    if (present(loss)) loss = real(own, real32)
  end subroutine

  subroutine validate_64(self, inputs, targets, loss, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    real(real64), intent(in), contiguous, target :: inputs(..), targets(..)
    real(real64), intent(out), optional :: loss
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    real(c_double) :: own
    call run_batch(c_validate, self%handle, array(inputs, 64), array(targets, 64), own, stat, errmsg)
    if (present(loss)) loss = real(own, real64)
  end subroutine

  subroutine predict_32(self, inputs, outputs, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    real(real32), intent(in), contiguous, target :: inputs(..)
    real(real32), intent(inout), contiguous, target :: outputs(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(tensor), target :: given, wanted
    given = array(inputs, 32)
    wanted = array(outputs, 32)
    call fulmen_check(c_predict(self%handle, address_of(given), address_of(wanted)), stat, errmsg)
  end subroutine

  subroutine predict_64(self, inputs, outputs, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    real(real64), intent(in), contiguous, target :: inputs(..)
    real(real64), intent(inout), contiguous, target :: outputs(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(tensor), target :: given, wanted
    given = array(inputs, 64)
    wanted = array(outputs, 64)
    call fulmen_check(c_predict(self%handle, address_of(given), address_of(wanted)), stat, errmsg)
  end subroutine

  subroutine log_value(self, name, number, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    character(*), intent(in) :: name
    real(real64), intent(in) :: number
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call fulmen_check(c_log(self%handle, trim(name)//c_null_char, number), stat, errmsg)
  end subroutine

  subroutine save_checkpoint(self, path, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    character(*), intent(in) :: path
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call fulmen_check(c_save(self%handle, trim(path)//c_null_char), stat, errmsg)
  end subroutine

  subroutine export_weights(self, path, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    character(*), intent(in) :: path
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call fulmen_check(c_export(self%handle, trim(path)//c_null_char, c_null_ptr), stat, errmsg)
  end subroutine

  subroutine export_32(self, path, example, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    character(*), intent(in) :: path
    real(real32), intent(in), contiguous, target :: example(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(tensor), target :: given
    given = array(example, 32)
    call fulmen_check(c_export(self%handle, trim(path)//c_null_char, address_of(given)), stat, errmsg)
  end subroutine

  subroutine export_64(self, path, example, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    character(*), intent(in) :: path
    real(real64), intent(in), contiguous, target :: example(..)
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(tensor), target :: given
    given = array(example, 64)
    call fulmen_check(c_export(self%handle, trim(path)//c_null_char, address_of(given)), stat, errmsg)
  end subroutine

  ! The updates so far, those before a resume included.
  integer(int64) function global_step(self, stat, errmsg)
    class(fulmen_trainer), intent(in) :: self
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int64_t), target :: own
    own = 0
    call fulmen_check(c_progress(self%handle, c_loc(own), c_null_ptr), stat, errmsg)
    global_step = own
  end function

  ! Whether a limit such as max_steps is reached.
  logical function should_stop(self, stat, errmsg)
    class(fulmen_trainer), intent(in) :: self
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int), target :: own
    own = 1
    call fulmen_check(c_progress(self%handle, c_null_ptr, c_loc(own)), stat, errmsg)
    should_stop = own /= 0
  end function

  ! Writes the last checkpoint, and frees the trainer.
  subroutine finish(self, stat, errmsg)
    class(fulmen_trainer), intent(inout) :: self
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int) :: status
    status = c_finish(self%handle)
    call fulmen_check(status, stat, errmsg)
    if (status /= 0) return
    call c_destroy(self%handle)
    self%handle = c_null_ptr
  end subroutine
end module

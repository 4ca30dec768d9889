#pragma once

#include <filesystem>

#include <c10/util/Exception.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/failure.hpp>

namespace fulmen::detail {

/// For a `catch` block: adds the path to the cause, and leaves out LibTorch's backtrace.
[[noreturn]] inline void rethrow_as_io_error(const std::filesystem::path& path) {
  try {
    throw;
  } catch (const IoError&) {
    throw;
  } catch (const c10::Error& error) {
    throw IoError{path, error.what_without_backtrace()};
  } catch (const std::exception& error) {
    throw IoError{path, error.what()};
  }
}

}  // namespace fulmen::detail

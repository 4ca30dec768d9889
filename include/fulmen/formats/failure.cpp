#include <exception>

#include <c10/util/Exception.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/formats/failure.hpp>

namespace fulmen::detail {

void rethrow_as_io_error(const std::filesystem::path& path) {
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

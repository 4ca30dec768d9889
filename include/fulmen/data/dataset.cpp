#include <exception>

#include <c10/util/Exception.h>

#include <fulmen/base/text.hpp>
#include <fulmen/data/dataset.hpp>

namespace fulmen::detail {

void blame_samples(std::vector<std::size_t> indices) {
  try {
    throw;
  } catch (const c10::Error& error) {
    throw SampleError{std::move(indices), error.what_without_backtrace()};
  } catch (const std::exception& error) {
    throw SampleError{std::move(indices), error.what()};
  } catch (...) {
    throw SampleError{std::move(indices), "an exception of unknown type"};
  }
}

}  // namespace fulmen::detail

namespace fulmen {

SampleError::SampleError(std::vector<std::size_t> indices, std::string_view cause)
    : std::runtime_error{detail::printable(fmt::format("[DataLoader] {} {}: {}",
                                                       indices.size() == 1 ? "sample" : "the batch of samples",
                                                       fmt::join(indices, ", "), cause))},
      indices_{std::move(indices)} {}

}  // namespace fulmen

#include <string_view>

#include <c10/util/Exception.h>

#include <fulmen/tuning/find_batch_size.hpp>

namespace fulmen::detail {

bool is_out_of_memory(const std::exception& error) {
  const std::string_view text = error.what();
  const auto says = [&](std::string_view words) { return text.find(words) != std::string_view::npos; };
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         dynamic_cast<const std::bad_alloc*>(&error) != nullptr || says("DefaultCPUAllocator: can't allocate memory") ||
         says("CUDA error: out of memory") || says("CUBLAS_STATUS_ALLOC_FAILED");
}

}  // namespace fulmen::detail

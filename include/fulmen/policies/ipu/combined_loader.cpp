#include <fulmen/policies/ipu/combined_loader.hpp>

namespace fulmen::detail::ipu {

std::string too_few_batches(std::int64_t needed, std::int64_t full, std::int64_t processes) {
  return fmt::format(
      "[ipu] a training call takes {} full batches, but the data has {} for {} process(es). Lower batch_size, "
      "device_iterations, accumulate_grad_batches or devices.",
      needed, full, processes);
}

}  // namespace fulmen::detail::ipu

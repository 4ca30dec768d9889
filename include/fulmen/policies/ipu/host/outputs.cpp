#include <cstddef>

#include <fulmen/policies/ipu/host/outputs.hpp>

namespace fulmen::detail::ipu {

Outputs::Outputs(const Options& options, const Layout& layout)
    : mode_{options.output_mode()}, period_{period(options, layout)} {}

void Outputs::add(std::int64_t step, std::int64_t replica, const Tensors& outputs) {
  if (mode_ == OutputMode::sum && step > 0) {
    Tensors& sums = pieces_.at(static_cast<std::size_t>(replica));
    sums = join_batches(std::vector{sums, outputs}, [](const Tensors& two) { return two[0].add(two[1].detach()); });
  } else if ((step + 1) % period_ == 0) {
    // A copy, because an output may be a weight or a buffer, which later steps change.
    pieces_.push_back(map_tensors(outputs, [](const at::Tensor& output) { return output.detach().clone(); }));
  }
}

std::int64_t Outputs::period(const Options& options, const Layout& layout) {
  if (options.output_mode() == OutputMode::final) return layout.iterations * layout.accumulation;
  return options.output_mode() == OutputMode::every_n ? options.output_return_period() : 1;
}

}  // namespace fulmen::detail::ipu

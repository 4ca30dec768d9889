#pragma once

#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/base/named.hpp>
#include <fulmen/policies/ipu/options.hpp>

namespace fulmen::ipu {

/// A batch or an output as a device sees it: its tensors, in order.
using Tensors = std::vector<at::Tensor>;

/// What a runtime builds a stage's executable from. The tensors are the host's own, and it gets each once.
struct Blueprint {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Tensors buffers{};      ///< the module's buffers
  bool half = false;      ///< whether the inputs are float16
  Options options{};      ///< a runtime gets them checked and frozen, with the output mode chosen
  Tensors parameters{};   ///< the weights
  bool training = false;  ///< whether a call differentiates and updates
};

/// One call from the host to the device.
struct Call {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::int64_t index = 0;    ///< with `random_seed`, it decides the call's random numbers
  Tensors inputs{};          ///< the combined batch
  double loss_scale = 1;     ///< multiplies each loss; automatic scaling leaves its new value here
  std::int64_t updates = 0;  ///< the runtime counts the updates that it makes here
};

/// `enable_floating_point_exceptions` is on, and a value is not finite.
class FloatingPointError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// `build` runs at a stage's first call. One stage is attached at a time, and `detach` comes before another runs. With
// `is_hardware`, the number of IPUs must be a power of two unless `auto_round_num_ipus` is set, and `autoreport` only
// sets the profiling options.

// [runtime]
/// What stands between the policies and the devices. `forward` is the step on one micro-batch, whose first output is
/// the loss when training; `update` is the optimizer's step. After `run` and `detach` the host's tensors are current.
template <class T>
concept Runtime = requires(const T& runtime, const Blueprint& blueprint, typename T::Executable& executable, Call& call,
                           Tensors (&forward)(const Tensors&), void (&update)()) {
  { T::name } -> std::convertible_to<std::string_view>;
  { T::is_hardware } -> std::convertible_to<bool>;
  { runtime.device_count() } -> std::convertible_to<std::int64_t>;
  { runtime.build(blueprint) } -> std::same_as<typename T::Executable>;
  { executable.run(call, forward, update) } -> std::same_as<Tensors>;
  executable.detach();
};
// [/runtime]

}  // namespace fulmen::ipu

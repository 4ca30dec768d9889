#pragma once

// Random numbers are drawn when the step's code asks for them, although the rest is put off. So the code may seed, save
// or read a generator at any point, and each number is drawn once however often the step is computed.

#include <cstddef>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/Context.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty_strided.h>

#include <fulmen/graph/backends/cpu/bernoulli.hpp>
#include <fulmen/graph/trace/interception.hpp>
#include <fulmen/graph/trace/traits.hpp>

namespace fulmen::detail::graph {

/// The present settings, for a kernel that is to run by itself.
inline DispatchState state_of_kernel() {
  DispatchState state = DispatchState::present();
  state.included = state.included.remove(call_key).remove(kernel_key);
  state.excluded = state.excluded | c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  return state;
}

/// A recorded kernel that draws random numbers, and reads no tensor's values.
class Draw {
 public:
  Draw(const Node& call, c10::Device device) : invocation_{*call.invocation}, device_{device} {
    if (!call.reads.empty()) like_ = call.reads.front();
    const NamedArguments args{call};
    if (call.name == "bernoulli_" && device.is_cpu() && like_->type == c10::kFloat && !args.has("generator") &&
        args.real("p") >= 0 && args.real("p") <= 1) {
      probability_ = args.real("p");
    }
  }

  [[nodiscard]] const Invocation& invocation() const { return invocation_; }

  /// The result lasts until the next run.
  [[nodiscard]] at::Tensor run() {
    const DispatchStateGuard as_recorded{invocation_.state};
    if (like_ &&
        !(room_.defined() && like_->sizes.have_values(room_.sizes()) && like_->strides.have_values(room_.strides())))
      room_ = at::empty_strided(like_->sizes.values(), like_->strides.values(),
                                at::TensorOptions{device_}.dtype(like_->type));
    if (probability_ && room_.numel() >= 64 && room_.is_non_overlapping_and_dense() && cpu::draws_as_libtorch()) {
      cpu::draw_bernoulli(room_, *probability_, at::detail::getDefaultCPUGenerator());
      return room_;
    }
    c10::Stack stack;
    push(invocation_.arguments, stack, [&](std::size_t) { return room_; });
    invocation_.op.callBoxed(stack);
    return std::move(stack.back()).toTensor();
  }

 private:
  Invocation invocation_;
  c10::Device device_;
  std::optional<View> like_;           // the layout of its tensor, if it takes one
  std::optional<double> probability_;  // if it is a dropout mask
  at::Tensor room_;                    // stands in for that tensor
};

/// Carries out a kernel that draws, by copying what has been drawn for it.
inline void deliver_draw(const c10::OperatorHandle& op, c10::Stack& stack, const at::Tensor& drawn) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const auto arguments = arguments_of(op, stack);
  at::Tensor result = op.schema().is_mutable() ? arguments.front().toTensor().copy_(drawn) : drawn.clone();
  stack.resize(stack.size() - arguments.size());
  stack.emplace_back(std::move(result));
}

/// Listens to kernels, and gives those that draw the numbers that they drew before.
struct Redraw {
  TraitsTable& traits;
  const std::vector<at::Tensor>& drawn;
  std::size_t next = 0;

  void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack) {
    next < drawn.size() && traits[op].draws_by_shape ? deliver_draw(op, stack, drawn[next++])
                                                     : op.redispatchBoxed(keys, &stack);
  }
};

/// The generator of a kernel whose draws depend on values, unless this call draws nothing.
inline std::optional<at::Generator> generator_of(const Node& call, c10::Device device) {
  const NamedArguments args{call};
  const auto is_off = [&](NamedArguments::Name name) { return args.has(name) && args.is(name, 0); };
  if (is_off("dropout_p") || is_off("dropout") || is_off("train") || is_off("training")) return std::nullopt;
  return args.has("generator") ? args.option("generator").toGenerator() : at::globalContext().defaultGenerator(device);
}

/// A generator and the state that it once had.
class GeneratorState {
 public:
  explicit GeneratorState(at::Generator generator) : generator_{std::move(generator)} {
    const std::scoped_lock lock{generator_.mutex()};
    state_ = generator_.get_state();
  }

  [[nodiscard]] const at::Generator& generator() const { return generator_; }

  void restore() {
    const std::scoped_lock lock{generator_.mutex()};
    generator_.set_state(state_);
  }

 private:
  at::Generator generator_;
  at::Tensor state_;
};

}  // namespace fulmen::detail::graph

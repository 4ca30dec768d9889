#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/traits.hpp>
#include <fulmen/policies/compiled/report.hpp>
#include <fulmen/policies/compiled/step_tensors.hpp>
#include <fulmen/tensor/batch_structure.hpp>

namespace fulmen {
namespace detail::compiled {

/// Throws unless `into` can write the result to the target.
void require_room(const at::Tensor& target, const at::Tensor& result);

/// Rethrows, but rewords LibTorch's error that would tell a caller in inference mode that it is outside that mode.
[[noreturn]] void rethrow_with_cause(const c10::Error& error);

}  // namespace detail::compiled

/// What `compile` returns. A copy starts with no recordings, so give each thread a copy.
template <class Function>
class CompiledFunction {
 public:
  explicit CompiledFunction(Function function, const CompiledOptions& options = {})
      : function_{std::move(function)}, options_{options} {
    detail::OptionChecks{"compile"}.at_least("max_recordings", options.max_recordings, 1);
  }
  CompiledFunction(const CompiledFunction& other) : function_{other.function_}, options_{other.options_} {}
  CompiledFunction(CompiledFunction&&) noexcept = default;
  CompiledFunction& operator=(const CompiledFunction&) = delete;
  CompiledFunction& operator=(CompiledFunction&&) noexcept = default;
  ~CompiledFunction() = default;

  /// Calls the function without gradients. The results are the caller's to keep.
  template <class... Inputs>
  auto operator()(const Inputs&... inputs) const try {
    static_assert(
        std::is_invocable_v<Function&, const Inputs&...>,
        "fulmen: the compiled function cannot be called with these arguments. It gets each as a const reference.");
    std::optional<c10::InferenceMode> ordinary_tensors;
    if (c10::InferenceMode::is_enabled()) ordinary_tensors.emplace(false);
    const c10::NoGradGuard no_grad;
    const auto code = [&] { return detail::result_or_nothing([&] { return std::invoke(function_, inputs...); }); };
    // Within a recorded step it becomes a part of that. While another call is under way it runs eagerly.
    if (detail::graph::calls_are_caught() || own_->is_busy.test_and_set(std::memory_order_acquire)) return code();
    const auto done = c10::make_scope_exit([&] { own_->is_busy.clear(std::memory_order_release); });
    if (!own_->engine.wants(own_->tensors.given(inputs...))) {
      own_->report.add(own_->engine, detail::graph::Execution::eager);
      return code();
    }
    auto output = own_->engine.follow(code);
    own_->report.add(own_->engine, own_->engine.evaluate(own_->tensors.results(output)));
    return output;
  } catch (const c10::Error& error) {
    detail::compiled::rethrow_with_cause(error);
  }

  /// Writes the results into `outputs`, which has the type and the shapes of what a call returns. They may be the
  /// inputs too.
  template <class Outputs, class... Inputs>
  void into(const Outputs& outputs, const Inputs&... inputs) const {
    auto results = (*this)(inputs...);
    static_assert(std::is_same_v<Outputs, decltype(results)>,
                  "fulmen: the first argument of into must have the type that the compiled function returns.");
    if (!detail::for_each_pair(outputs, results, detail::compiled::require_room)) {
      detail::misconfigured(
          "[compile] into was given other tensors than the function returns. Make the outputs with a plain call.");
    }
    for_each_tensor(results, [&](at::Tensor& result) {
      bool overlaps = false;
      for_each_tensor(outputs,
                      [&](const at::Tensor& target) { overlaps |= detail::graph::may_overlap(target, result); });
      if (overlaps) result = result.detach().clone();
    });
    detail::for_each_pair(outputs, results, detail::graph::overwrite);
  }

  /// How its calls ran.
  [[nodiscard]] const CompiledStats& stats() const { return own_->report.stats; }
  /// The kernels of each recording, what was left to LibTorch, and why calls ran eagerly.
  [[nodiscard]] std::string explain() const { return own_->report.text(); }

 private:
  struct Own {
    explicit Own(const CompiledOptions& options) : engine{{.max_recordings = options.max_recordings}} {}

    detail::graph::Engine engine;
    detail::compiled::Report report{"compile", "the function"};
    detail::compiled::StepTensors tensors;
    std::atomic_flag is_busy;
  };

  mutable Function function_;
  CompiledOptions options_;
  std::unique_ptr<Own> own_ = std::make_unique<Own>(options_);
};

/// Makes a function of tensors run as fused kernels. It needs no trainer, and takes batches too. The function's code
/// runs on every call, and uses the weights as they are then.
template <class Function>
[[nodiscard]] CompiledFunction<Function> compile(Function function, const CompiledOptions& options = {}) {
  return CompiledFunction<Function>{std::move(function), options};
}

}  // namespace fulmen

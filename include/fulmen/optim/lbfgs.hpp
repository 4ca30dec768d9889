#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/param_group.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// What L-BFGS carries from one iteration to the next. Its vectors span all parameters.
struct LbfgsMemory {
  std::int64_t evaluations = 0;
  std::int64_t iterations = 0;
  double length = 0;  ///< Of the last move, along `direction`.
  double loss = 0;    ///< Before that move, as is `gradient`.
  at::Tensor direction;
  at::Tensor gradient;
  at::Tensor scale;  ///< Of the inverse Hessian's first estimate.
  std::deque<at::Tensor> gradient_changes;
  std::deque<at::Tensor> moves;
  std::deque<at::Tensor> inverse_curvatures;
};

}  // namespace fulmen::detail

namespace fulmen::optim {

/// How `LBFGS` chooses the length of a move: as `lr`, or by a search that starts there.
enum class LineSearch : std::uint8_t { none, strong_wolfe };

/// The options of `LBFGS`, with PyTorch's defaults.
struct LBFGSOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count history_size = 100;                      ///< The moves that are remembered.
  LineSearch line_search_fn = LineSearch::none;  ///< How the length of a move is chosen.
  double lr = 1;                                 ///< The learning rate.
  std::optional<Count> max_eval{};               ///< Closure calls after which a step ends. By default 1.25 `max_iter`.
  Count max_iter = 20;                           ///< Moves per step.
  bool maximize = false;                         ///< Climb the gradient.
  double tolerance_change = 1e-9;                ///< A step ends once loss or weights change by less.
  double tolerance_grad = 1e-7;                  ///< A step ends once no element of the gradient is larger.
};

/// Limited-memory BFGS with PyTorch's numbers. LibTorch's differs: its line search does not stop at `max_eval`.
class LBFGS {
 public:
  using Options = LBFGSOptions;                ///< The options of its one group.
  using Group = ParamGroup<Options>;           ///< Parameters and their options.
  static constexpr bool needs_closure = true;  ///< A step evaluates the loss many times.

  /// A tensor that is listed twice is updated once.
  explicit LBFGS(const std::vector<at::Tensor>& parameters, Options options = {});

  /// The one group, whose options may be changed between steps.
  [[nodiscard]] std::span<Group> param_groups() noexcept { return groups_; }
  [[nodiscard]] std::span<const Group> param_groups() const noexcept { return groups_; }

  /// Drops the gradients, leaving them undefined.
  void zero_grad();

  /// Makes one step, and returns the first loss. `closure` clears the gradients, runs forward and backward, and returns
  /// the loss.
  at::Tensor step(auto&& closure) {
    return take_step([&]() -> at::Tensor { return closure(); });
  }

  /// Options and history in PyTorch's layout, where the first parameter holds all of it.
  [[nodiscard]] State state_dict() const;

  /// Restores them, or throws `StateError` and changes nothing.
  void load_state_dict(const State& state);

 private:
  [[nodiscard]] const Options& options() const { return groups_.front().options; }
  [[nodiscard]] const std::vector<at::Tensor>& parameters() const { return groups_.front().params; }

  at::Tensor take_step(c10::function_ref<at::Tensor()> closure);

  std::vector<Group> groups_;
  detail::LbfgsMemory memory_;
};

}  // namespace fulmen::optim

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>
#include <range/v3/view/zip.hpp>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/detail/lbfgs_memory.hpp>
#include <fulmen/optim/detail/line_search.hpp>
#include <fulmen/optim/param_group.hpp>
#include <fulmen/tensor/state.hpp>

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

  /// `closure` clears the gradients, runs forward and backward, and returns the loss. Returns the first of those.
  at::Tensor step(auto&& closure) {
    validate(options());
    const std::int64_t until = memory_.evaluations + max_eval();
    const auto loss = [&]() -> at::Tensor {
      const c10::AutoGradMode gradients_on{true};
      return closure();
    };
    const c10::NoGradGuard no_grad;
    at::Tensor first_loss = loss();
    detail::LinePoint here = measure(first_loss);
    for (std::int64_t left = options().max_iter; left > 0 && !is_stationary(here) && plan_move(here); --left) {
      if (options().line_search_fn == LineSearch::strong_wolfe) {
        here = search(loss, here, until - memory_.evaluations);
        move(memory_.length = here.length);
      } else {
        move(memory_.length);
        if (left > 1) here = measure(loss());
      }
      if (memory_.evaluations >= until || has_settled(here)) break;
    }
    return first_loss;
  }

  /// Options and history in PyTorch's layout, where the first parameter holds all of it.
  [[nodiscard]] State state_dict() const;

  /// Restores them, or throws `StateError` and changes nothing.
  void load_state_dict(const State& state);

 private:
  static void validate(const Options& options);

  static Options read_options(const State& saved);

  [[nodiscard]] const Options& options() const { return groups_.front().options; }
  [[nodiscard]] const std::vector<at::Tensor>& parameters() const { return groups_.front().params; }
  [[nodiscard]] std::int64_t max_eval() const { return options().max_eval.value_or(options().max_iter * 5 / 4); }

  static double largest(const at::Tensor& vector) { return vector.abs().max().item<double>(); }
  [[nodiscard]] double slope(const at::Tensor& gradient) const;
  [[nodiscard]] bool is_stationary(const detail::LinePoint& here) const;
  [[nodiscard]] bool has_settled(const detail::LinePoint& here) const;

  /// What a call of the closure has left behind.
  detail::LinePoint measure(const at::Tensor& loss);

  /// False if the move would not lead downhill.
  bool plan_move(const detail::LinePoint& here);

  void move(double length);

  detail::LinePoint search(const auto& loss, const detail::LinePoint& here, std::int64_t retries) {
    std::vector<at::Tensor> start;
    for (const at::Tensor& parameter : parameters()) start.push_back(parameter.clone());
    const auto probe = [&](double length) {
      move(length);
      const detail::LinePoint there = measure(loss());
      for (const auto& [parameter, before] : ranges::views::zip(parameters(), start)) parameter.copy_(before);
      return detail::LinePoint{length, there.loss, there.gradient, slope(there.gradient)};
    };
    const detail::LinePoint origin{0, here.loss, here.gradient, slope(here.gradient)};
    return detail::WolfeSearch{probe, origin, largest(memory_.direction), retries}.from(memory_.length);
  }

  std::vector<Group> groups_;
  detail::LbfgsMemory memory_;
};

}  // namespace fulmen::optim

#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <c10/core/GradMode.h>
#include <range/v3/view/zip.hpp>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/detail/lbfgs_memory.hpp>
#include <fulmen/optim/detail/line_search.hpp>
#include <fulmen/optim/detail/state_fields.hpp>
#include <fulmen/optim/detail/state_layout.hpp>
#include <fulmen/optim/param_group.hpp>
#include <fulmen/tensor/gradients.hpp>
#include <fulmen/tensor/tensors.hpp>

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
  explicit LBFGS(const std::vector<at::Tensor>& parameters, Options options = {}) {
    validate(options);
    if (parameters.empty()) detail::misconfigured("[LBFGS] got an empty list of parameters. Pass parameters().");
    for (const at::Tensor& parameter : parameters) {
      if (parameter.defined() && parameter.is_leaf() && parameter.is_floating_point()) continue;
      detail::misconfigured(
          "[LBFGS] a parameter is undefined, computed from others or not real. Pass floating leaves.");
    }
    groups_.push_back({detail::distinct(parameters), options});
  }

  /// The one group, whose options may be changed between steps.
  [[nodiscard]] std::span<Group> param_groups() noexcept { return groups_; }
  [[nodiscard]] std::span<const Group> param_groups() const noexcept { return groups_; }

  /// Drops the gradients, leaving them undefined.
  void zero_grad() { detail::drop_gradients(parameters()); }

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
  [[nodiscard]] FULMEN_DETAIL_PREBUILT State state_dict() const {
    detail::FieldWriter entry;
    if (memory_.iterations > 0) detail::LbfgsMemory::fields(memory_, detail::element_count(parameters()), entry);
    detail::OptimizerStateBuilder builder;
    builder.add_parameter(std::move(entry.state));
    for (std::size_t i = 1; i < parameters().size(); ++i) builder.add_parameter({});
    const bool searches = options().line_search_fn == LineSearch::strong_wolfe;
    builder.close_group({{"lr", options().lr},
                         {"max_iter", std::int64_t{options().max_iter}},
                         {"max_eval", max_eval()},
                         {"tolerance_grad", options().tolerance_grad},
                         {"tolerance_change", options().tolerance_change},
                         {"history_size", std::int64_t{options().history_size}},
                         {"line_search_fn", searches ? State("strong_wolfe") : State()},
                         {"maximize", options().maximize}});
    return std::move(builder).finish("LBFGS");
  }

  /// Restores them, or throws `StateError` and changes nothing.
  FULMEN_DETAIL_PREBUILT void load_state_dict(const State& state) {
    const detail::SavedGroup saved = detail::matching_saved_groups(state, "LBFGS", groups_).front();
    const Options loaded = read_options(*saved.options);
    detail::LbfgsMemory memory;
    if (const State* entry = saved.entries.front(); entry != nullptr && entry->contains("d")) {
      detail::LbfgsMemory::fields(memory, detail::element_count(parameters()),
                                  detail::FieldReader{"LBFGS", entry, parameters().front()});
    }
    if (!memory.is_whole()) throw StateError{"[LBFGS] the history in the state is incomplete."};
    groups_.front().options = loaded;
    memory_ = std::move(memory);
  }

 private:
  static void validate(const Options& options) {
    const detail::OptionChecks check{"LBFGS"};
    check.at_least("history_size", options.history_size, 1);
    check.not_negative("lr", options.lr);
    check.at_least("max_eval", options.max_eval, 1);
    check.at_least("max_iter", options.max_iter, 1);
    check.not_negative("tolerance_change", options.tolerance_change);
    check.not_negative("tolerance_grad", options.tolerance_grad);
  }

  static Options read_options(const State& saved) {
    const State* maximize = saved.find("maximize");
    return {.history_size = saved.at("history_size").as<std::int64_t>(),
            .line_search_fn = saved.at("line_search_fn").is_none() ? LineSearch::none : LineSearch::strong_wolfe,
            .lr = saved.at("lr").as<double>(),
            .max_eval = saved.at("max_eval").as<std::optional<std::int64_t>>(),
            .max_iter = detail::saved_count(saved, "max_iter"),
            .maximize = maximize != nullptr && maximize->as<bool>(),
            .tolerance_change = saved.at("tolerance_change").as<double>(),
            .tolerance_grad = saved.at("tolerance_grad").as<double>()};
  }

  [[nodiscard]] const Options& options() const { return groups_.front().options; }
  [[nodiscard]] const std::vector<at::Tensor>& parameters() const { return groups_.front().params; }
  [[nodiscard]] std::int64_t max_eval() const { return options().max_eval.value_or(options().max_iter * 5 / 4); }

  static double largest(const at::Tensor& vector) { return vector.abs().max().item<double>(); }
  [[nodiscard]] double slope(const at::Tensor& gradient) const {
    return gradient.dot(memory_.direction).item<double>();
  }
  [[nodiscard]] bool is_stationary(const detail::LinePoint& here) const {
    return largest(here.gradient) <= options().tolerance_grad;
  }
  [[nodiscard]] bool has_settled(const detail::LinePoint& here) const {
    return largest(memory_.direction.mul(memory_.length)) <= options().tolerance_change ||
           std::abs(here.loss - memory_.loss) < options().tolerance_change;
  }

  /// What a call of the closure has left behind.
  detail::LinePoint measure(const at::Tensor& loss) {
    ++memory_.evaluations;
    std::vector<at::Tensor> parts;
    for (const at::Tensor& parameter : parameters()) {
      const at::Tensor& gradient = parameter.grad();
      parts.push_back(gradient.defined() ? gradient.to_dense().flatten() : parameter.new_zeros({parameter.numel()}));
    }
    const double sign = options().maximize ? -1 : 1;
    return {.loss = sign * loss.item<double>(), .gradient = at::cat(parts).mul_(sign)};
  }

  /// False if the move would not lead downhill.
  FULMEN_DETAIL_PREBUILT bool plan_move(const detail::LinePoint& here) {
    memory_.choose_direction(here.loss, here.gradient, options().history_size);
    memory_.length = options().lr;
    if (memory_.iterations == 1) {  // nothing is known of the curvature yet
      memory_.length = here.gradient.abs().sum().reciprocal().clamp_max(1).mul(options().lr).item<double>();
    }
    return !(slope(here.gradient) > -options().tolerance_change);
  }

  FULMEN_DETAIL_PREBUILT void move(double length) {
    std::int64_t offset = 0;
    for (const at::Tensor& parameter : parameters()) {
      parameter.add_(memory_.direction.narrow(0, offset, parameter.numel()).view(parameter.sizes()), length);
      offset += parameter.numel();
    }
  }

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

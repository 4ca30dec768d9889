#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/detail/one_of.hpp>

namespace fulmen::optim {

/// When a `Handover` changes its optimizer.
struct HandoverOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::optional<Count> after_steps{};  ///< The updates that the first one makes. Required.
};

/// One optimizer and then another, in one run. Write `Handover{Adam{...}, LBFGS{...}, {.after_steps = 5000}}`. A
/// schedule around it applies to the first.
template <class First, class Second>
class Handover : public detail::OneOf<Handover<First, Second>> {
  static_assert(
      requires(First& first, Second& second) {
        first.state_dict(), first.param_groups()[0].options.lr, second.state_dict(),
            second.param_groups()[0].options.lr;
      },
      "fulmen: Handover takes two of fulmen's optimizers. A schedule goes around it: Scheduled{Handover{...}, "
      "schedule}.");

 public:
  Handover(First first, Second second, HandoverOptions options)
      : first_{std::move(first)},
        second_{std::move(second)},
        unused_second_(second_.state_dict()),
        after_steps_{options.after_steps.value_or(0)} {
    if (!options.after_steps)
      detail::misconfigured("[Handover] after_steps is required, as in {{.after_steps = 5000}}.");
    detail::OptionChecks{"Handover"}.at_least("after_steps", options.after_steps, 0);
  }

  /// Whether the next update is the second optimizer's.
  [[nodiscard]] bool has_handed_over() const { return steps_ >= after_steps_ || was_saved_after_; }
  /// The first optimizer.
  [[nodiscard]] First& first() { return first_; }
  /// The second optimizer.
  [[nodiscard]] Second& second() { return second_; }

  /// Calls `function` with the optimizer whose turn it is.
  decltype(auto) visit(auto&& function) { return has_handed_over() ? function(second_) : function(first_); }

  /// Whether either of them needs a closure.
  [[nodiscard]] bool takes_closure() const { return detail::needs_closure(first_) || detail::needs_closure(second_); }

  /// Drops the gradients of both.
  void zero_grad() {
    first_.zero_grad();
    second_.zero_grad();
  }

  /// The state of the one whose turn it is, and the count of updates.
  [[nodiscard]] State state_dict() const {
    State state = has_handed_over() ? second_.state_dict() : first_.state_dict();
    state["handovers"] = with_own_entry(state);
    return state;
  }

  /// Restores them, or throws `StateError` and changes nothing.
  void load_state_dict(const State& state) {
    State::List entries = detail::saved_or<State>(state, "handovers", State::List{}).list();
    if (entries.empty())
      throw StateError{"[Handover] the state was saved by an optimizer alone. Resume with that one."};
    const std::int64_t steps = detail::saved_count(entries.back(), "steps");
    const bool is_after = entries.back().at("handed_over").as<bool>();
    entries.pop_back();
    State inner = state;
    inner["handovers"] = std::move(entries);
    if (!is_after) first_.load_state_dict(inner);
    second_.load_state_dict(is_after ? inner : unused_second_);
    steps_ = steps;
    was_saved_after_ = is_after;
    if (is_after && steps < after_steps_)
      warn(fmt::format("[Handover] the saved run has handed over already, so after_steps = {} has no effect.",
                       after_steps_));
  }

 private:
  friend detail::OneOf<Handover>;
  void count_step() { ++steps_; }

  /// A list, since either optimizer may be a `Handover` itself.
  [[nodiscard]] State::List with_own_entry(const State& inner) const {
    State::List entries = detail::saved_or<State>(inner, "handovers", State::List{}).list();
    entries.push_back({{"steps", steps_}, {"handed_over", has_handed_over()}});
    return entries;
  }

  First first_;
  Second second_;
  State unused_second_;
  std::int64_t after_steps_;
  std::int64_t steps_ = 0;
  bool was_saved_after_ = false;  // the first one's state is gone then, whatever after_steps says now
};

}  // namespace fulmen::optim

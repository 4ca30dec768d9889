#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include <torch/nn/module.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/interval.hpp>
#include <fulmen/callbacks/averaged_weights.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {

// [weight-averaging-options]
/// How `WeightAveraging` averages.
struct WeightAveragingOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::optional<double> decay{};       ///< Of an exponential average (EMA). Unset: all weigh the same (SWA).
  Count frequency = 1;                 ///< Takes in the weights once in this many intervals.
  Interval interval = Interval::step;  ///< Counts updates, or epochs.
  Count start = 0;                     ///< The intervals to let pass first.
  bool use_buffers = true;             ///< Averages floating buffers too, such as batch norm's statistics.
};
// [/weight-averaging-options]

/// Keeps an average of the weights. A fit evaluates with it, checkpoints offer it as the model's weights, and the model
/// holds it when training ends. Training itself, resumed or not, goes on from the weights that are not averaged.
class WeightAveraging {
 public:
  static constexpr bool leaves_no_trace = true;  ///< A stop needs no copy of the model on its account.

  explicit WeightAveraging(WeightAveragingOptions options = {}) : options_{options} {
    const detail::OptionChecks check{"WeightAveraging"};
    check.fraction("decay", options.decay.value_or(0));
    check.at_least("frequency", options.frequency, 1);
    check.at_least("start", options.start, 0);
  }

  /// What `use_average` returns.
  class [[nodiscard]] Scope {
   public:
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    ~Scope() {
      if (owner_.scopes_ > 0 && --owner_.scopes_ == 0 && !owner_.shows_average_) owner_.weights_.show_trained();
    }

   private:
    friend WeightAveraging;

    explicit Scope(WeightAveraging& owner) : owner_{owner} {
      owner.weights_.show_average();
      ++owner.scopes_;
    }

    WeightAveraging& owner_;
  };

  /// While the result lives the model holds the average, for you to run, save or export between steps.
  Scope use_average() { return Scope{*this}; }

  void on_train_batch_start() const {
    if (scopes_ > 0)
      detail::misconfigured(
          "[WeightAveraging] the model holds the average. Let the result of use_average go before the next step.");
  }

  void on_train_batch_end(RunContext& run, torch::nn::Module& module) {
    if (options_.interval == Interval::step) reach(run, run.global_step(), module);
  }
  void on_train_epoch_end(RunContext& run, torch::nn::Module& module) {
    if (options_.interval == Interval::step) {
      reach(run, run.global_step(), module);  // data that ends without notice is followed by one more update
    } else if (!run.epoch_cut_short()) {
      reach(run, run.current_epoch() + 1, module);
    }
  }

  /// The validation that ends an epoch must score the average that its checkpoint holds.
  void on_validation_start(RunContext& run, torch::nn::Module& module) {
    const bool ends_epoch = run.is_last_batch() && !run.sanity_checking() && !run.epoch_cut_short();
    if (ends_epoch && !run.options().lightning_compatible) on_train_epoch_end(run, module);
    show(true);
  }

  void on_validation_end() { show(false); }
  void on_test_start() { show(true); }
  void on_test_end() { show(false); }
  void on_predict_start() { show(true); }
  void on_predict_end() { show(false); }
  void on_train_end() { show(true); }
  void on_exception() { show(false); }

  void teardown() { *this = WeightAveraging{options_}; }

  void on_save_checkpoint(RunContext& /*run*/, torch::nn::Module& module, State& checkpoint) const {
    weights_.put_average(module, checkpoint["state_dict"]);
  }
  [[nodiscard]] State state_dict() const {
    return {{"reached", reached_}, {"count", count_}, {"weights", weights_.state()}};
  }
  void load_state_dict(RunContext& /*run*/, torch::nn::Module& module, const State& state) {
    reached_ = state.at("reached").as<std::int64_t>();
    count_ = detail::saved_count(state, "count");
    weights_ = count_ > 0 ? detail::AveragedWeights{module, options_.use_buffers} : detail::AveragedWeights{};
    if (count_ > 0) weights_.load(state.at("weights"));
  }

 private:
  void show(bool average) {
    shows_average_ = average;
    average || scopes_ > 0 ? weights_.show_average() : weights_.show_trained();
  }

  /// The weight of the newest values in the average. A young exponential average covers about the last tenth of its
  /// steps, or the untrained weights would dominate it for thousands.
  [[nodiscard]] double share(const RunContext& run) const {
    const auto count = static_cast<double>(count_);
    if (!options_.decay) return 1 / count;
    return run.options().lightning_compatible ? 1 - *options_.decay : std::max(1 - *options_.decay, 10 / (count + 18));
  }

  void reach(const RunContext& run, std::int64_t intervals, torch::nn::Module& module) {
    if (std::exchange(reached_, intervals) == intervals) return;
    if (intervals <= options_.start || (intervals - options_.start) % options_.frequency != 0) return;
    if (++count_ == 1) {
      weights_ = {module, options_.use_buffers};
    } else {
      weights_.move_average(share(run));
    }
  }

  WeightAveragingOptions options_;
  std::int64_t reached_ = 0;
  std::int64_t count_ = 0;
  std::int64_t scopes_ = 0;
  bool shows_average_ = false;  // for a loop, whatever the scopes
  detail::AveragedWeights weights_;
};

}  // namespace fulmen

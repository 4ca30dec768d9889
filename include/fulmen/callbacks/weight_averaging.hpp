#pragma once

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

  void on_train_batch_end(RunContext& run, torch::nn::Module& module) {
    if (options_.interval == Interval::step) reach(run.global_step(), module);
  }
  void on_train_epoch_end(RunContext& run, torch::nn::Module& module) {
    if (options_.interval == Interval::step) {
      reach(run.global_step(), module);  // data that ends without notice is followed by one more update
    } else if (!run.epoch_cut_short()) {
      reach(run.current_epoch() + 1, module);
    }
  }

  void on_validation_start() { weights_.show_average(); }
  void on_validation_end() { weights_.show_trained(); }
  void on_test_start() { weights_.show_average(); }
  void on_test_end() { weights_.show_trained(); }
  void on_predict_start() { weights_.show_average(); }
  void on_predict_end() { weights_.show_trained(); }
  void on_train_end() { weights_.show_average(); }
  void on_exception() { weights_.show_trained(); }
  void teardown() { *this = WeightAveraging{options_}; }

  void on_save_checkpoint(RunContext& /*run*/, torch::nn::Module& module, State& checkpoint) const {
    weights_.put_average(module, checkpoint["state_dict"]);
  }
  [[nodiscard]] State state_dict() const {
    return {{"reached", reached_}, {"count", count_}, {"weights", weights_.state()}};
  }
  void load_state_dict(RunContext& run, torch::nn::Module& module, const State& state) {
    if (run.entry_point() != Stage::fit) return;  // evaluation wants the average, which the model has just been given
    reached_ = state.at("reached").as<std::int64_t>();
    count_ = detail::saved_count(state, "count");
    weights_ = count_ > 0 ? detail::AveragedWeights{module, options_.use_buffers} : detail::AveragedWeights{};
    if (count_ > 0) weights_.load(state.at("weights"));
  }

 private:
  void reach(std::int64_t intervals, torch::nn::Module& module) {
    if (std::exchange(reached_, intervals) == intervals) return;
    if (intervals <= options_.start || (intervals - options_.start) % options_.frequency != 0) return;
    if (++count_ == 1) {
      weights_ = {module, options_.use_buffers};
    } else {
      weights_.move_average(options_.decay ? 1 - *options_.decay : 1 / static_cast<double>(count_));
    }
  }

  WeightAveragingOptions options_;
  std::int64_t reached_ = 0;
  std::int64_t count_ = 0;
  detail::AveragedWeights weights_;
};

}  // namespace fulmen

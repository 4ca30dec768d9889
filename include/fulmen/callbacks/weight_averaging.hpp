#pragma once

#include <cstdint>
#include <optional>

#include <torch/nn/module.h>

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

  explicit WeightAveraging(WeightAveragingOptions options = {});

  /// What `use_average` returns.
  class [[nodiscard]] Scope {
   public:
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    ~Scope();

   private:
    friend WeightAveraging;

    explicit Scope(WeightAveraging& owner);

    WeightAveraging& owner_;
  };

  /// While the result lives the model holds the average, for you to run, save or export between steps.
  Scope use_average() { return Scope{*this}; }

  void on_train_batch_start() const;

  void on_train_batch_end(RunContext& run, torch::nn::Module& module);
  void on_train_epoch_end(RunContext& run, torch::nn::Module& module);

  /// The validation that ends an epoch must score the average that its checkpoint holds.
  void on_validation_start(RunContext& run, torch::nn::Module& module);

  void on_validation_end();
  void on_test_start();
  void on_test_end();
  void on_predict_start();
  void on_predict_end();
  void on_train_end();
  void on_exception();

  void teardown() { *this = WeightAveraging{options_}; }

  void on_save_checkpoint(RunContext& /*run*/, torch::nn::Module& module, State& checkpoint) const;
  [[nodiscard]] State state_dict() const {
    return {{"reached", reached_}, {"count", count_}, {"weights", weights_.state()}};
  }
  void load_state_dict(RunContext& /*run*/, torch::nn::Module& module, const State& state);

 private:
  void show(bool average);

  /// The weight of the newest values in the average. A young exponential average covers about the last tenth of its
  /// steps, or the untrained weights would dominate it for thousands.
  [[nodiscard]] double share(const RunContext& run) const;

  void reach(const RunContext& run, std::int64_t intervals, torch::nn::Module& module);

  WeightAveragingOptions options_;
  std::int64_t reached_ = 0;
  std::int64_t count_ = 0;
  std::int64_t scopes_ = 0;
  bool shows_average_ = false;  // for a loop, whatever the scopes
  detail::AveragedWeights weights_;
};

}  // namespace fulmen

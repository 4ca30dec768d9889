#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <fulmen/base/interval.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// A running average of a module's floating and complex tensors, which can stand in for them. Values are copied in and
/// out, since optimizers and strategies hold on to the tensors' memory.
class AveragedWeights {
 public:
  AveragedWeights() = default;

  /// Starts at the present values. The average is at least float32, in which small steps do not round away.
  AveragedWeights(const torch::nn::Module& module, bool use_buffers);

  /// Moves the average by `share` of the way to the present values.
  void move_average(double share);

  void show_average();

  void show_trained();

  /// Writes the average under each of the names that its tensor has in the module.
  void put_average(const torch::nn::Module& module, State& state_dict) const;

  [[nodiscard]] State state() const;

  /// Also gives the module its trained values.
  void load(const State& state);

 private:
  struct Entry {
    at::Tensor live;
    at::Tensor average;
    at::Tensor trained{};  ///< Defined while the module shows the average.

    /// A tensor that has been given another shape starts its average anew.
    void follow_shape();
  };

  std::vector<Entry> entries_;
};

}  // namespace fulmen::detail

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

  /// Gives the model the average while the result lives. Use it to run, save or export between steps.
  Scope use_average() { return Scope{*this}; }

  void on_train_batch_start() const;

  void on_train_batch_end(RunContext& run, torch::nn::Module& module);
  void on_train_epoch_end(RunContext& run, torch::nn::Module& module);

  /// The validation that ends an epoch must score the average that its checkpoint holds.
  void on_validation_start(RunContext& run, torch::nn::Module& module);

  void on_validation_end() { show(false); }
  void on_test_start() { show(true); }
  void on_test_end() { show(false); }
  void on_predict_start() { show(true); }
  void on_predict_end() { show(false); }
  void on_train_end() { show(true); }
  void on_exception() { show(false); }

  void teardown() { *this = WeightAveraging{options_}; }

  void on_save_checkpoint(RunContext& /*run*/, torch::nn::Module& module, State& checkpoint) const;
  [[nodiscard]] State state_dict() const {
    return {{"reached", reached_}, {"count", count_}, {"weights", weights_.state()}};
  }
  void load_state_dict(RunContext& /*run*/, torch::nn::Module& module, const State& state);

 private:
  /// Gives the module the average, or its trained values.
  void show(bool average);

  /// The weight of the newest values in the average. A young exponential average covers about the last tenth of its
  /// steps, or the untrained weights would dominate it for thousands.
  [[nodiscard]] double share(const RunContext& run) const;

  /// Takes the weights into the average, if that is due after so many intervals.
  void reach(const RunContext& run, std::int64_t intervals, torch::nn::Module& module);

  WeightAveragingOptions options_;
  std::int64_t reached_ = 0;    // the intervals so far
  std::int64_t count_ = 0;      // the weights in the average
  std::int64_t scopes_ = 0;     // the results of `use_average` that live
  bool shows_average_ = false;  // because a loop needs it, whatever the scopes
  detail::AveragedWeights weights_;
};

}  // namespace fulmen

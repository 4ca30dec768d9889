#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include <fulmen/tuning/probe.hpp>

namespace fulmen {

// [lr-find-options]
/// How `lr_find` sweeps.
struct LrFindOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double early_stop_threshold = 4;  ///< Stops when the smoothed loss is this many times its best.
  double max_lr = 1;                ///< The last rate.
  double min_lr = 1e-8;             ///< The first rate.
  Count num_training = 100;         ///< The updates, each at a rate that is higher by the same factor.
};
// [/lr-find-options]

/// The loss against the learning rate.
struct LrFindResult {
  std::vector<double> lrs;     ///< The rate of each update.
  std::vector<double> losses;  ///< The smoothed loss before each update.

  /// The rate at which the loss fell fastest, leaving out the first 10 points and the last. Nothing if it never fell.
  [[nodiscard]] std::optional<double> suggestion() const;
};

namespace detail {

/// The arithmetic of a sweep.
class RateSweep {
 public:
  explicit RateSweep(const LrFindOptions& options);

  [[nodiscard]] double rate() const;

  /// Records an update's loss. False when the sweep is over.
  bool record(double loss);

  [[nodiscard]] const LrFindResult& result() const { return result_; }

 private:
  LrFindOptions options_;
  LrFindResult result_;
  double moving_ = 0;
  double best_ = HUGE_VAL;
};

template <class Run, class Source>
void sweep_rates(Run& run, Source& source, RateSweep& sweep) {
  static_assert(Run::Optimizers::size == 1,
                "fulmen: lr_find tunes one optimizer. Let configure_optimizers return one.");
  auto& optimizer = run.optimizers().get();
  auto&& prepared = run.prepare_dataloader(source);
  Total loss;
  for (std::int64_t epoch = 0;; ++epoch) {
    const std::int64_t batches_before = run.batch_idx();
    auto&& range = open_pass(dereference(prepared), {.epoch = epoch});
    Cursor cursor{range};
    while (auto batch = cursor.next()) {
      for (std::size_t group = 0; group < std::size(optimizer.param_groups()); ++group)
        optim::set_learning_rate(optimizer, group, sweep.rate());
      const StepResult step = run.step(*std::move(batch));
      if (step.loss.defined()) loss.add(Number::of(step.loss));
      if (!run.is_stepping_batch()) continue;
      const Total own = std::exchange(loss, {});
      const auto mean = run.accelerator()
                            .reduce(at::scalar_tensor(own.weight > 0 || step.updated ? own.result() : 0, at::kDouble))
                            .template item<double>();
      // A loss scaler drops every update once the loss itself overflows, so that too must end the sweep.
      if ((step.updated || !std::isfinite(mean)) && !sweep.record(mean)) return;
      if (run.should_stop()) return;
    }
    if (run.batch_idx() == 0) refuse_empty_data("training");
    if (run.batch_idx() == batches_before) return;  // a source that can be read only once
  }
}

}  // namespace detail

/// Trains briefly at rising learning rates. It uses the trainer's policies, accumulation and clipping, but no callback.
/// Afterwards, even after an exception, the model's tensors and the random generators are as they were.
template <class A, class S, class P, class... Callbacks, class Model, BatchSource Data>
[[nodiscard]] LrFindResult lr_find(const Trainer<A, S, P, Callbacks...>& trainer, Model& model, Data&& data,
                                   const LrFindOptions& options = {}) {
  detail::RateSweep sweep{options};
  detail::with_probe(trainer, model, options.num_training,
                     [&](auto& run) { detail::sweep_rates(run, detail::dereference(data), sweep); });
  return sweep.result();
}

}  // namespace fulmen

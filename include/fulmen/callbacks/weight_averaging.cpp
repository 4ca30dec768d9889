#include <algorithm>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/callbacks/weight_averaging.hpp>

namespace fulmen {

WeightAveraging::WeightAveraging(WeightAveragingOptions options) : options_{options} {
  const detail::OptionChecks check{"WeightAveraging"};
  check.fraction("decay", options.decay.value_or(0));
  check.at_least("frequency", options.frequency, 1);
  check.at_least("start", options.start, 0);
}

WeightAveraging::Scope::~Scope() {
  if (owner_.scopes_ == 0) return;
  --owner_.scopes_;
  if (owner_.scopes_ == 0 && !owner_.shows_average_) owner_.weights_.show_trained();
}

WeightAveraging::Scope::Scope(WeightAveraging& owner) : owner_{owner} {
  owner.weights_.show_average();
  ++owner.scopes_;
}

void WeightAveraging::on_train_batch_start() const {
  if (scopes_ > 0)
    detail::misconfigured(
        "[WeightAveraging] the model holds the average. Let the result of use_average go before the next step.");
}

void WeightAveraging::on_train_batch_end(RunContext& run, torch::nn::Module& module) {
  if (options_.interval == Interval::step) reach(run, run.global_step(), module);
}

void WeightAveraging::on_train_epoch_end(RunContext& run, torch::nn::Module& module) {
  if (options_.interval == Interval::step) {
    reach(run, run.global_step(), module);  // data that ends without notice is followed by one more update
  } else if (!run.epoch_cut_short()) {
    reach(run, run.current_epoch() + 1, module);
  }
}

void WeightAveraging::on_validation_start(RunContext& run, torch::nn::Module& module) {
  const bool ends_epoch = run.is_last_batch() && !run.sanity_checking() && !run.epoch_cut_short();
  if (ends_epoch && !run.options().lightning_compatible) on_train_epoch_end(run, module);
  show(true);
}

void WeightAveraging::on_validation_end() { show(false); }

void WeightAveraging::on_test_start() { show(true); }

void WeightAveraging::on_test_end() { show(false); }

void WeightAveraging::on_predict_start() { show(true); }

void WeightAveraging::on_predict_end() { show(false); }

void WeightAveraging::on_train_end() { show(true); }

void WeightAveraging::on_exception() { show(false); }

void WeightAveraging::on_save_checkpoint(RunContext& /*run*/, torch::nn::Module& module, State& checkpoint) const {
  weights_.put_average(module, checkpoint["state_dict"]);
}

void WeightAveraging::load_state_dict(RunContext& /*run*/, torch::nn::Module& module, const State& state) {
  reached_ = state.at("reached").as<std::int64_t>();
  count_ = detail::saved_count(state, "count");
  weights_ = count_ > 0 ? detail::AveragedWeights{module, options_.use_buffers} : detail::AveragedWeights{};
  if (count_ > 0) weights_.load(state.at("weights"));
}

void WeightAveraging::show(bool average) {
  shows_average_ = average;
  average || scopes_ > 0 ? weights_.show_average() : weights_.show_trained();
}

double WeightAveraging::share(const RunContext& run) const {
  const auto count = static_cast<double>(count_);
  if (!options_.decay) return 1 / count;
  return run.options().lightning_compatible ? 1 - *options_.decay : std::max(1 - *options_.decay, 10 / (count + 18));
}

void WeightAveraging::reach(const RunContext& run, std::int64_t intervals, torch::nn::Module& module) {
  if (std::exchange(reached_, intervals) == intervals) return;
  if (intervals <= options_.start || (intervals - options_.start) % options_.frequency != 0) return;
  if (++count_ == 1) {
    weights_ = {module, options_.use_buffers};
  } else {
    weights_.move_average(share(run));
  }
}

}  // namespace fulmen

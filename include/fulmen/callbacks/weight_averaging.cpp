#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <utility>

#include <c10/core/GradMode.h>
#include <range/v3/view/zip.hpp>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/callbacks/weight_averaging.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

namespace {

/// `copy_` alone would broadcast a smaller tensor.
void copy_averaged_weight(const at::Tensor& target, const at::Tensor& saved) {
  if (saved.sizes() != target.sizes() || saved.layout() != target.layout()) {
    throw StateError{"its averaged weights have other shapes than the model's"};
  }
  target.copy_(saved);
}

}  // namespace

AveragedWeights::AveragedWeights(const torch::nn::Module& module, bool use_buffers) {
  std::vector<at::Tensor> tensors = module.parameters();
  if (use_buffers) std::ranges::copy(module.buffers(), std::back_inserter(tensors));
  for (const at::Tensor& tensor : distinct(defined_only(std::move(tensors)))) {
    if (!is_inexact(tensor)) continue;
    entries_.push_back({.live = tensor, .average = copy_of(tensor, at_least_float(tensor.scalar_type()))});
  }
}

void AveragedWeights::move_average(double share) {
  const c10::NoGradGuard no_grad;
  for (Entry& entry : entries_) {
    entry.follow_shape();
    const at::Tensor live = entry.live.to(entry.average.scalar_type());
    if (entry.live.requires_grad()) {
      entry.average.lerp_(live, share);
    } else {  // a mask holds infinities, and so does a running minimum at first: lerp would make NaN of them
      entry.average.copy_(entry.average.lerp(live, share).where(entry.average.isfinite(), live));
    }
  }
}

void AveragedWeights::show_average() {
  const c10::NoGradGuard no_grad;
  for (Entry& entry : entries_) {
    entry.follow_shape();
    if (!entry.trained.defined()) entry.trained = entry.live.clone();
    entry.live.copy_(entry.average);
  }
}

void AveragedWeights::show_trained() {
  const c10::NoGradGuard no_grad;
  for (Entry& entry : entries_) {
    if (entry.trained.defined()) entry.live.copy_(entry.trained);
    entry.trained.reset();
  }
}

void AveragedWeights::put_average(const torch::nn::Module& module, State& state_dict) const {
  std::unordered_map<const void*, const Entry*> by_tensor;
  for (const Entry& entry : entries_) by_tensor[entry.live.unsafeGetTensorImpl()] = &entry;
  for (const auto& named : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& item : named) {
      const Entry* entry = by_tensor[item->unsafeGetTensorImpl()];
      if (entry != nullptr && entry->average.sizes() == entry->live.sizes())
        state_dict[item.key()] = entry->average.to(entry->live.scalar_type());
    }
  }
}

State AveragedWeights::state() const {
  State::List list;
  for (Entry entry : entries_) {
    entry.follow_shape();
    list.push_back(
        {{"average", entry.average}, {"trained", entry.trained.defined() ? entry.trained : entry.live.detach()}});
  }
  return list;
}

void AveragedWeights::load(const State& state) {
  if (state.list().size() != entries_.size())  // the state may lack the complex tensors, which only the model can tell
    std::erase_if(entries_, [](const Entry& entry) { return entry.live.is_complex(); });
  if (state.list().size() != entries_.size())
    throw StateError{"its averaged weights do not fit the model and use_buffers"};
  const c10::NoGradGuard no_grad;
  for (const auto& [entry, saved] : ranges::views::zip(entries_, state.list())) {
    copy_averaged_weight(entry.average, saved.at("average").as<at::Tensor>());
    copy_averaged_weight(entry.live, saved.at("trained").as<at::Tensor>());
  }
}

void AveragedWeights::Entry::follow_shape() {
  if (average.sizes() != live.sizes()) average = copy_of(live, at_least_float(live.scalar_type()));
}

}  // namespace fulmen::detail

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

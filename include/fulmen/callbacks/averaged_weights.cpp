#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <utility>

#include <c10/core/GradMode.h>
#include <range/v3/view/zip.hpp>

#include <fulmen/callbacks/averaged_weights.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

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
    copy_saved(entry.average, saved.at("average").as<at::Tensor>());
    copy_saved(entry.live, saved.at("trained").as<at::Tensor>());
  }
}

void AveragedWeights::Entry::follow_shape() {
  if (average.sizes() != live.sizes()) average = copy_of(live, at_least_float(live.scalar_type()));
}

void AveragedWeights::copy_saved(const at::Tensor& target, const at::Tensor& saved) {
  if (saved.sizes() != target.sizes() || saved.layout() != target.layout()) {
    throw StateError{"its averaged weights have other shapes than the model's"};
  }
  target.copy_(saved);
}

}  // namespace fulmen::detail

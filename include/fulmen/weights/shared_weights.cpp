#include <utility>

#include <c10/core/GradMode.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/weights/copying.hpp>
#include <fulmen/weights/shared_weights.hpp>

namespace fulmen {

void SharedWeights::publish() {
  const c10::NoGradGuard no_grad;
  auto fresh = std::make_shared<Snapshot>(Snapshot{.weights = detail::own_weights(module_)});
  for (auto& weight : fresh->weights) {
    if (!weight->defined()) continue;
    *weight = weight->clone();
    static_cast<void>(weight->has_storage());  // within a recorded step, this has it computed now
  }
  const std::shared_ptr<const Snapshot> earlier = latest();  // freed after the lock
  if (earlier) fresh->follow(*earlier);
  const std::scoped_lock lock{mutex_};
  latest_ = std::move(fresh);
}

std::int64_t SharedWeights::refresh(torch::nn::Module& copy) const {
  if (&copy == &module_)
    detail::misconfigured(
        "[SharedWeights] refresh was given the module that is being trained. Give each thread a module of its own.");
  const std::shared_ptr<const Snapshot> snapshot = latest();
  const Weights targets = detail::own_weights(copy);
  IncompatibleKeys keys = detail::compare_weights(targets, snapshot->weights);
  std::erase_if(keys.mismatched_keys, [&](const std::string& name) { return snapshot->reshaped.contains(name); });
  if (!keys.empty()) {
    detail::misconfigured(
        "[SharedWeights] the published weights do not fit: {}. Build the copy as the original is built.",
        detail::list_faults(keys, targets, snapshot->weights));
  }
  for (const std::string& name : snapshot->reshaped) {
    const at::Tensor* own = targets.find(name);
    const at::Tensor* published = snapshot->weights.find(name);
    if (own != nullptr && published != nullptr && own->sizes() != published->sizes())
      own->set_data(own->new_empty(published->sizes()));
  }
  detail::for_each_fitting(targets, snapshot->weights, detail::check_copyable);
  detail::copy_weights(targets, snapshot->weights);
  return snapshot->version;
}

void SharedWeights::Snapshot::follow(const Snapshot& earlier) {
  version = earlier.version + 1;
  reshaped = earlier.reshaped;
  for (const auto& weight : weights) {
    const at::Tensor* before = earlier.weights.find(weight.key());
    if (before != nullptr && before->sizes() != weight->sizes()) reshaped.insert(weight.key());
  }
}

std::shared_ptr<const SharedWeights::Snapshot> SharedWeights::latest() const {
  const std::scoped_lock lock{mutex_};
  return latest_;
}

}  // namespace fulmen

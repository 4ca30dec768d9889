#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/io/weights.hpp>

namespace fulmen {

/// Hands a module's parameters and buffers from the thread that trains it to threads that act. Neither side waits for
/// the other's copying.
class SharedWeights {
 public:
  /// Publishes the module as it is now. It must outlive the last `publish`.
  explicit SharedWeights(const torch::nn::Module& module) : module_{module} { publish(); }
  template <class Contained>
  explicit SharedWeights(const torch::nn::ModuleHolder<Contained>& module) : SharedWeights{*module} {}
  explicit SharedWeights(const torch::nn::Module&&) = delete;

  /// Copies the module's weights as they are now. Call it on the thread that trains, between updates.
  FULMEN_DETAIL_PREBUILT void publish() {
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

  /// Makes a module of the caller's own equal to the latest published one, and returns that one's version.
  FULMEN_DETAIL_PREBUILT std::int64_t refresh(torch::nn::Module& copy) const {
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
  template <class Contained>
  std::int64_t refresh(torch::nn::ModuleHolder<Contained>& copy) const {
    return refresh(*copy);
  }

  /// How often `publish` has been called. A copy that `refresh` has given this version is up to date.
  [[nodiscard]] std::int64_t version() const { return latest()->version; }

 private:
  struct Snapshot {
    Weights weights;
    std::int64_t version = 0;
    std::set<std::string> reshaped{};  ///< Those whose shape has ever changed.

    void follow(const Snapshot& earlier) {
      version = earlier.version + 1;
      reshaped = earlier.reshaped;
      for (const auto& weight : weights) {
        const at::Tensor* before = earlier.weights.find(weight.key());
        if (before != nullptr && before->sizes() != weight->sizes()) reshaped.insert(weight.key());
      }
    }
  };

  [[nodiscard]] std::shared_ptr<const Snapshot> latest() const {
    const std::scoped_lock lock{mutex_};
    return latest_;
  }

  const torch::nn::Module& module_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Snapshot> latest_;
};

}  // namespace fulmen

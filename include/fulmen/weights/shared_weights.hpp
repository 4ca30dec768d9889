#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <fulmen/weights/weights.hpp>

namespace fulmen {

/// Hands a module's weights from the training thread to other threads. Neither side waits for the other's copying.
class SharedWeights {
 public:
  /// Publishes the module as it is now. It must outlive the last `publish`.
  explicit SharedWeights(const torch::nn::Module& module) : module_{module} { publish(); }
  template <class Contained>
  explicit SharedWeights(const torch::nn::ModuleHolder<Contained>& module) : SharedWeights{*module} {}
  explicit SharedWeights(const torch::nn::Module&&) = delete;

  /// Copies the module's weights as they are now. Call it on the thread that trains, between updates.
  void publish();

  /// Makes a module of the caller's own equal to the latest published one, and returns that one's version.
  std::int64_t refresh(torch::nn::Module& copy) const;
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
    std::set<std::string> reshaped{};  ///< The weights whose shape has ever changed.

    void follow(const Snapshot& earlier);
  };

  [[nodiscard]] std::shared_ptr<const Snapshot> latest() const;

  const torch::nn::Module& module_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Snapshot> latest_;
};

}  // namespace fulmen

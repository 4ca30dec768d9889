#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include <fulmen/c_api/config.hpp>
#include <fulmen/c_api/handle.hpp>
#include <fulmen/optim/choices.hpp>
#include <fulmen/optim/scheduled.hpp>
#include <fulmen/protocol/module.hpp>

namespace fulmen::detail {

/// The module that a YAML file describes.
class ConfiguredModel : public Module {
 public:
  using Optimizer = OptimizerVariant<optim::SGD, optim::Adam, optim::AdamW>;

  explicit ConfiguredModel(const YamlConfig& config);

  std::shared_ptr<torch::nn::Module> network;  ///< Its weights have the names that Python knows.
  std::function<at::Tensor(const at::Tensor&)> forward;

  at::Tensor training_step(const ArrayBatch& batch);
  void validation_step(const ArrayBatch& batch);
  optim::Scheduled<Optimizer, optim::AnySchedule> configure_optimizers();

  void on_save_checkpoint(State& checkpoint) const;
  void on_load_checkpoint(const State& checkpoint) const;

  /// A batch of new shapes is tried first, so that a wrong one has changed no statistics when it is refused.
  void check(const ArrayBatch& batch);

 private:
  void make_perceptron();
  void protect_inputs();
  void check_targets(const at::Tensor& outputs, const at::Tensor& targets) const;
  at::Tensor loss_of(const ArrayBatch& batch) const;
  [[nodiscard]] Optimizer optimizer();
  [[nodiscard]] optim::AnySchedule schedule() const;

  YamlConfig config_;
  std::int64_t checksum_ = 0;  // of the model's operations, or for TorchScript of the whole file
  ArrayBatch tried_;           // only for its shapes
  std::int64_t classes_ = 0;   // if its targets are labels
};

}  // namespace fulmen::detail

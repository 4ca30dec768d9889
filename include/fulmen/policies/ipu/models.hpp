#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <utility>

#include <fulmen/policies/ipu/stage_model.hpp>
#include <fulmen/run/stage.hpp>

namespace fulmen::detail::ipu {

/// Shapes are fixed, so each further loader needs a model of its own, and so does each size of leftover micro-batch.
struct ModelKey {
  Stage stage;
  std::int64_t loader = 0;
  std::int64_t tail_rows = 0;

  auto operator<=>(const ModelKey&) const = default;
};

/// The stage models of one run. They share the host's weights, and one at a time is attached.
template <class Device>
class Models {
 public:
  /// `weights` lacks only the options. Without `training` there is no training model.
  Models(Device device, Blueprint weights, const Options* training, const Options& inference)
      : device_{std::move(device)}, inference_{std::move(weights)} {
    if (training != nullptr) {
      Blueprint blueprint = inference_;
      blueprint.options = *training;
      blueprint.training = true;
      models_.try_emplace({Stage::fit}, std::move(blueprint), device_);
    }
    inference_.options = inference;
    for (const Stage stage : {Stage::validate, Stage::test, Stage::predict})
      models_.try_emplace({stage}, inference_, device_);
  }

  [[nodiscard]] const std::map<ModelKey, StageModel<Device>>& all() const { return models_; }

  StageModel<Device>& attach(const ModelKey& key) {
    if (key != attached_) detach();
    attached_ = key;
    if (const auto found = models_.find(key); found != models_.end()) return found->second;
    Blueprint blueprint = inference_;
    if (key.tail_rows > 0) {
      // A whole input group, so that these rows count as often as the others.
      const std::int64_t group = blueprint.options.input_group_size();
      blueprint.options = blueprint.options.clone().device_iterations(1).replication_factor(group);
      blueprint.options.output_mode(OutputMode::all);
      if (blueprint.options.execution_strategy() == Execution::pipelined) {  // one micro-batch fills no pipeline
        blueprint.options.execution_strategy(Execution::sharded, blueprint.options.stages());
      }
    }
    return models_.try_emplace(key, std::move(blueprint), device_).first->second;
  }

  void detach() {
    if (models_.contains(attached_)) models_.at(attached_).detach();
  }

 private:
  Device device_;
  Blueprint inference_;
  std::map<ModelKey, StageModel<Device>> models_;
  ModelKey attached_{Stage::fit};
};

}  // namespace fulmen::detail::ipu

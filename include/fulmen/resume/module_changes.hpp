#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <torch/nn/module.h>

#include <fulmen/base/holders.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// Finds what training has changed in a module besides its tensors' values: shapes, types, `requires_grad` and train or
/// eval modes. Only the changes are saved, so whatever else the code does differently at a resume takes effect.
class ModuleChanges {
 public:
  using Flags = std::map<std::string, bool>;  ///< By the name of a parameter or submodule.

  /// Call it before a checkpoint is loaded.
  void begin(const torch::nn::Module& module);

  /// Call it after the hooks that start training, which a resumed run repeats. It applies the saved changes again.
  void start_training(torch::nn::Module& module);

  /// While the guard lives, `save` takes the train and eval modes as they are now, which an evaluation will change.
  ScopedValue<std::optional<Flags>> in_evaluation(const torch::nn::Module& module);

  void save(const torch::nn::Module& module, State& checkpoint) const;

  /// Changes nothing until `apply`.
  void load(const State& checkpoint);

  void apply(torch::nn::Module& module) const;

 private:
  using Form = std::pair<std::vector<std::int64_t>, c10::ScalarType>;

  struct Switches {
    Flags trains;
    Flags modes;
  };

  std::map<std::string, Form> forms_;
  State by_design_;  // the values that were not finite from the start
  bool has_loaded_design_ = false;
  std::optional<Switches> at_start_;
  Switches saved_;
  std::optional<Flags> outer_modes_;
};

}  // namespace fulmen::detail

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

/// Finds what training has changed in a module besides the values of its tensors. Only that is saved, so whatever else
/// the code does differently at a resume takes effect.
class ModuleChanges {
 public:
  /// Call it before a checkpoint is loaded.
  void begin(const torch::nn::Module& module);

  /// Call it after the hooks that start training, which a resumed run repeats. It gives back what they have undone.
  void start_training(torch::nn::Module& module);

  /// An evaluation changes the modes only for as long as it lasts.
  class [[nodiscard]] InEvaluation {
   public:
    InEvaluation(ModuleChanges& changes, const torch::nn::Module& module);
    InEvaluation(const InEvaluation&) = delete;
    InEvaluation& operator=(const InEvaluation&) = delete;
    ~InEvaluation();

   private:
    ModuleChanges* outermost_;
  };

  void save(const torch::nn::Module& module, State& checkpoint) const;

  /// Changes nothing until `apply`.
  void load(const State& checkpoint);

  void apply(torch::nn::Module& module) const;

 private:
  using Flags = std::map<std::string, bool>;
  using Form = std::pair<std::vector<std::int64_t>, c10::ScalarType>;

  struct Switches {
    Flags trains;
    Flags modes;
  };

  static Form form_of(const at::Tensor& tensor) { return {tensor.sizes().vec(), tensor.scalar_type()}; }

  static Flags trainable(const torch::nn::Module& module);

  static Flags modes_of(const torch::nn::Module& module);

  static Flags changed(const Flags& before, Flags now);

  std::map<std::string, Form> forms_;
  State by_design_;
  bool has_loaded_design_ = false;
  std::optional<Switches> at_start_;
  Switches saved_;
  std::optional<Flags> outer_modes_;
};

}  // namespace fulmen::detail

#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <c10/util/FunctionRef.h>
#include <torch/nn/module.h>

#include <fulmen/checkpoint/checkpoint_reader.hpp>

// Opens a checkpoint for a run, and leaves everything as it was if that fails.

namespace fulmen::detail {

/// Restores the earlier states of the module, callbacks and optimizers if a checkpoint fails to load half way.
class Undo {
 public:
  /// Asks `get` for the present state, which `load` is to be given if loading fails, and returns it.
  State keep(c10::function_ref<State()> get, const std::function<void(const State&)>& load);

  void run() noexcept;

 private:
  std::vector<std::function<void()>> steps_;
};

/// A checkpoint that is being loaded. Its tensors are stand-ins until `reader` has read them.
struct Loading {
  CheckpointReader reader;
  State checkpoint;
  bool resumes = false;
  bool from_lightning = false;
  Undo undo;
};

/// Runs `load(loading)`. If that fails the weights and states are put back, and a state that does not fit is an
/// `IoError`.
void with_checkpoint(torch::nn::Module& module, const std::filesystem::path& path, bool resumes, bool whole,
                     const std::string& strategy_name, c10::function_ref<void(Loading&)> load);

}  // namespace fulmen::detail

#pragma once

// Opens a checkpoint for a run, and leaves everything as it was if that fails.

#include <exception>
#include <filesystem>
#include <functional>
#include <system_error>
#include <vector>

#include <torch/nn/module.h>

#include <fulmen/io/checkpoint_reader.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/model_snapshot.hpp>
#include <fulmen/trainer/from_lightning.hpp>

namespace fulmen::detail {

/// What gives back their states to those who have taken one from a checkpoint that then fails to load.
class Undo {
 public:
  /// Asks `get` for the present state, which `load` is to be given if loading fails, and returns it.
  template <class Get, class Load>
  State keep(Get get, Load load) try {
    State before = deep_copy(get());
    steps_.push_back([load, before] { load(before); });
    return before;
  } catch (const std::exception&) {
    return {};  // one that has no state yet has none to lose
  }

  void run() noexcept {
    for (; !steps_.empty(); steps_.pop_back()) {
      try {
        steps_.back()();
      } catch (...) {  // NOLINT(bugprone-empty-catch): the first error is the one to report
      }
    }
  }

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

/// `whole` reads all tensors at once, for a hook that is to see them.
FULMEN_DETAIL_PREBUILT void open_checkpoint(Loading& loading, const std::filesystem::path& path, bool whole) {
  if (path.empty()) {
    misconfigured(
        "[Trainer] ckpt_path is empty, as best_model_path() is until a file has been saved. Pass a file, or "
        "std::nullopt to load nothing.");
  }
  if (std::error_code unknown; is_directory(path, unknown)) {
    throw IoError{path, "is a folder. For the newest checkpoint in it, pass {.ckpt_path = latest_checkpoint(folder)}"};
  }
  State& checkpoint = loading.checkpoint = loading.reader.open(path, /*with_shards=*/whole || loading.resumes);
  loading.from_lightning = is_from_lightning(checkpoint);
  if (loading.resumes && !checkpoint.contains("loop") && !loading.from_lightning) {
    throw IoError{path,
                  "holds no state of a run to resume. To start from its weights, call load_weights(model, path) and "
                  "fit without ckpt_path"};
  }
  if (whole) checkpoint = loading.reader.filled(checkpoint);
}

/// Runs `load(loading)`. If that fails the weights and states are put back, and a state that does not fit is an
/// `IoError`.
template <class Load>
void with_checkpoint(torch::nn::Module& module, const std::filesystem::path& path, bool resumes, bool whole,
                     Load load) {
  Loading loading;
  loading.resumes = resumes;
  open_checkpoint(loading, path, whole);
  const ModelSnapshot before{module, ModelSnapshot::little_memory};
  try {
    try {
      if (const State* patch = loading.checkpoint.find("at_stop"); patch != nullptr && resumes)
        apply_patch(loading.checkpoint, patch->list());
      load(loading);
    } catch (const StateError& error) {
      throw IoError{path, fmt::format("does not fit this run: {}", error.what())};
    }
  } catch (...) {
    loading.undo.run();
    before.restore();
    throw;
  }
}

}  // namespace fulmen::detail

#include <exception>
#include <optional>
#include <system_error>

#include <fmt/format.h>

#include <fulmen/checkpoint/migration.hpp>
#include <fulmen/resume/from_lightning.hpp>
#include <fulmen/resume/loading.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/model_snapshot.hpp>

namespace fulmen::detail {

namespace {

/// `whole` reads all tensors at once, for a hook that is to see them.
void open_checkpoint(Loading& loading, const std::filesystem::path& path, bool whole) {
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

}  // namespace

State Undo::keep(c10::function_ref<State()> get, const std::function<void(const State&)>& load) try {
  State before = deep_copy(get());
  steps_.emplace_back([load, before] { load(before); });
  return before;
} catch (const std::exception&) {
  return {};  // one that has no state yet has none to lose
}

void Undo::run() noexcept {
  for (; !steps_.empty(); steps_.pop_back()) {
    try {
      steps_.back()();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the first error is the one to report
    }
  }
}

void with_checkpoint(torch::nn::Module& module, const std::filesystem::path& path, bool resumes, bool whole,
                     const std::string& strategy_name, c10::function_ref<void(Loading&)> load) {
  Loading loading;
  loading.resumes = resumes;
  open_checkpoint(loading, path, whole);
  const ModelSnapshot before{module, ModelSnapshot::little_memory};
  try {
    try {
      if (const State* patch = loading.checkpoint.find("at_stop"); patch != nullptr && resumes)
        apply_patch(loading.checkpoint, patch->list());
      migrate(loading.checkpoint, strategy_name);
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

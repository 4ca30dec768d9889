#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/base/os/file_lock.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/secret.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

/// Where a logger writes: in `save_dir/name/version`.
struct LoggerOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::string name = "lightning_logs";   ///< The experiment. It may be empty.
  std::optional<std::string> version{};  ///< The run. By default each fresh fit takes the next `version_N`.
};

namespace detail {

/// The module's hyperparameters with their secrets masked, or nothing if it has no `hparams()`.
State hparams_of([[maybe_unused]] const auto& module) {
  State hparams;
  if constexpr (requires { State{module.hparams()}; }) hparams = module.hparams();
  return masked(hparams);
}

/// The entries of nested dictionaries, under names such as `optimizer/lr`.
State::Dict flattened(const State& hparams, const std::string& prefix = "");

/// Chooses a logger's folder. The first logger of a run claims it by creating it, and tells the others of its root. It
/// stays locked while the run lasts.
class LogFolder {
 public:
  LogFolder(const std::filesystem::path& save_dir, LoggerOptions options);

  /// Whether this process writes logs now.
  static bool is_writing(const RunContext& run) {
    return run.is_global_zero() && run.options().fast_dev_run == 0 && !run.sanity_checking();
  }

  /// A fit starts a new curve. Evaluation joins the run before it, if there was one.
  void setup(auto& run, const auto& module) {
    is_settled_ = is_shared_ = is_continued_ = false;
    if (run.entry_point() == Stage::fit || !owned_) {
      root_ = FixedPath{given_root_};
      owned_ = false;
      number_ = fixed_version_ ? 0 : next_number();
    }
    hparams_ = hparams_of(module);
    if (!run.run_options().ckpt_path) settle(run, module);
  }

  /// Makes the choice final, once any checkpoint has been loaded. All ranks call it.
  void settle(auto& run, const auto& module) {
    if (run.options().fast_dev_run > 0 || run.entry_point() == Stage::predict || is_shared_) return;
    hparams_ = hparams_of(module);
    if (run.is_global_zero() && !is_settled_) claim(run);
    if constexpr (requires { run.accelerator(); }) {
      if (run.world_size() > 1) number_ = run.accelerator().broadcast(number_);
    }
    is_settled_ = is_shared_ = owned_ = true;
  }

  /// Makes the folder ready for a writer.
  void open(const RunContext& run);

  /// A run that has logged nothing leaves no folder.
  void teardown();

  [[nodiscard]] std::filesystem::path path() const { return root_.shown() / name(); }
  /// The same, whatever becomes of the working directory.
  [[nodiscard]] std::filesystem::path place() const { return root_.full() / name(); }
  [[nodiscard]] const State& hparams() const { return hparams_; }
  /// Whether it is the folder of the checkpoint that was loaded.
  [[nodiscard]] bool is_continued() const { return is_continued_; }

  [[nodiscard]] State state() const;

  /// Under another root, the same number is somebody else's run. A relative root may have moved with its project.
  void load(const State& state);

 private:
  [[nodiscard]] std::string name() const { return fixed_version_.value_or("version_" + std::to_string(number_)); }

  /// What goes wrong here shows when a writer opens its file.
  void claim(const RunContext& run);

  /// False if a run that is still going has the folder.
  bool lock();

  [[nodiscard]] std::string root_name() const;

  [[nodiscard]] std::int64_t next_number() const;

  std::filesystem::path given_root_;
  FixedPath root_;
  std::optional<std::string> fixed_version_;
  std::int64_t number_ = 0;
  bool owned_ = false;  // whether this logger has claimed the folder, or has it from a checkpoint
  bool is_settled_ = false;
  bool is_shared_ = false;  // with the other ranks
  bool is_continued_ = false;
  bool has_created_ = false;
  std::shared_ptr<FileLock> lock_;
  State hparams_;
};

}  // namespace detail
}  // namespace fulmen

#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/file_lock.hpp>
#include <fulmen/base/os/log_file.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/loggers/hparams.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

/// Where a logger writes: in `save_dir/name/version`.
struct LoggerOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::string name = "lightning_logs";   ///< The experiment. It may be empty.
  std::optional<std::string> version{};  ///< The run. By default each fresh fit takes the next `version_N`.
};

namespace detail {

/// Chooses a logger's folder. The first logger of a run claims it by creating it, and tells the others of its root. It
/// stays locked while the run lasts.
class LogFolder {
 public:
  LogFolder(const std::filesystem::path& save_dir, LoggerOptions options)
      : given_root_{save_dir / options.name}, root_{given_root_}, fixed_version_{std::move(options.version)} {}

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

  /// Once a checkpoint has had its say. All ranks call it.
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
  FULMEN_DETAIL_PREBUILT void open(const RunContext& run) {
    if (!is_settled_) claim(run);
    is_settled_ = owned_ = true;
    make_folders(path());
    remove_partial_files(path());
    if (std::error_code unknown; !hparams_.is_none() || !exists(path() / "hparams.yaml", unknown)) {
      write_text_file(path() / "hparams.yaml", hparams_yaml(hparams_));
    }
  }

  /// A run that has logged nothing leaves no folder.
  FULMEN_DETAIL_PREBUILT void teardown() {
    std::error_code error;
    if (std::exchange(has_created_, false)) remove(place(), error);
    owned_ = owned_ && exists(place(), error) && !is_empty(place(), error);
    lock_.reset();
  }

  [[nodiscard]] std::filesystem::path path() const { return root_.shown() / name(); }
  /// The same, whatever becomes of the working directory.
  [[nodiscard]] std::filesystem::path place() const { return root_.full() / name(); }
  [[nodiscard]] const State& hparams() const { return hparams_; }
  /// Whether it is the folder of the checkpoint that was loaded.
  [[nodiscard]] bool is_continued() const { return is_continued_; }

  [[nodiscard]] State state() const {
    if (!owned_) return {};
    return {{"root", root_name()}, {"version", number_}, {"place", root_.full().string()}, {"fixed", fixed_version_}};
  }

  /// Under another root, the same number is somebody else's run. A relative root may have moved with its project.
  FULMEN_DETAIL_PREBUILT void load(const State& state) {
    is_continued_ = false;
    if (state.is_none() || saved_or<std::optional<std::string>>(state, "fixed", {}) != fixed_version_) return;
    const std::filesystem::path place = saved_or<std::string>(state, "place", "");
    std::error_code unknown;
    const bool has_moved = !exists(place, unknown) && state.at("root").as<std::string>() == root_name();
    if (!has_moved && (place.empty() || FixedPath{place}.full() != root_.full())) return;
    number_ = state.at("version").as<std::int64_t>();
    is_continued_ = owned_ = true;
  }

 private:
  [[nodiscard]] std::string name() const { return fixed_version_.value_or(fmt::format("version_{}", number_)); }

  /// What goes wrong here shows when a writer opens its file.
  FULMEN_DETAIL_PREBUILT void claim(const RunContext& run) {
    if (fixed_version_) return;
    State& agreed = run.notes()["log version in " + root_.full().string()];
    if (!agreed.is_none()) {
      is_continued_ &= number_ == agreed.as<std::int64_t>();
      number_ = agreed.as<std::int64_t>();
      return;
    }
    std::error_code error;
    create_directories(root_.full(), error);
    if (owned_) has_created_ = create_directory(place(), error);
    if (!owned_ || (run.entry_point() == Stage::fit && !lock())) {
      is_continued_ = false;
      for (number_ = next_number(); !(has_created_ = create_directory(place(), error)) && exists(place(), error);)
        ++number_;
      lock();
    }
    agreed = number_;
  }

  /// False if a run that is still going has the folder.
  bool lock() {
    lock_.reset();
    lock_ = std::make_shared<FileLock>(FileLock::occupy(place()));
    return lock_->result() != FileLock::Result::busy;
  }

  [[nodiscard]] std::string root_name() const {
    return fmt::format("{:?}", (given_root_ / ".").lexically_normal().generic_string());
  }

  [[nodiscard]] FULMEN_DETAIL_PREBUILT std::int64_t next_number() const {
    constexpr std::string_view prefix = "version_";
    std::int64_t next = 0;
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator{root_.full(), absent}) {
      const std::string name = entry.path().filename().string();
      std::int32_t number = -1;
      if (name.starts_with(prefix)) std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
      next = std::max(next, std::int64_t{number} + 1);
    }
    return next;
  }

  std::filesystem::path given_root_;
  FixedPath root_;
  std::optional<std::string> fixed_version_;
  std::int64_t number_ = 0;
  bool owned_ = false;
  bool is_settled_ = false;
  bool is_shared_ = false;  // with the other ranks
  bool is_continued_ = false;
  bool has_created_ = false;
  std::shared_ptr<FileLock> lock_;
  State hparams_;
};

}  // namespace detail
}  // namespace fulmen

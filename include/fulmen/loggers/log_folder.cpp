#include <algorithm>
#include <charconv>
#include <map>
#include <string_view>
#include <system_error>
#include <utility>

#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/log_file.hpp>
#include <fulmen/loggers/log_folder.hpp>
#include <fulmen/tensor/state_text.hpp>

namespace fulmen::detail {

/// A run's loggers take the same number under one root.
struct AgreedVersions {
  std::map<std::filesystem::path, std::optional<std::int64_t>> by_root;
};

namespace {

std::string hparams_yaml(const State& hparams) {
  if (!hparams.is<State::Dict>() || hparams.dict().empty()) return "{}\n";
  std::string text;
  for (const auto& [key, value] : hparams.dict()) text += fmt::format("{:?}: {}\n", key, yaml_value(value));
  return text;
}

}  // namespace

State::Dict flattened(const State& hparams, const std::string& prefix) {
  State::Dict leaves;
  for (const auto& [key, value] : hparams.dict()) {
    if (value.is<State::Dict>()) {
      leaves.splice(leaves.end(), flattened(value, prefix + key + '/'));
    } else {
      leaves.emplace_back(prefix + key, value);
    }
  }
  return leaves;
}

LogFolder::LogFolder(const std::filesystem::path& save_dir, LoggerOptions options)
    : given_root_{save_dir / options.name}, root_{given_root_}, fixed_version_{std::move(options.version)} {}

void LogFolder::open(const RunContext& run) {
  if (!is_settled_) claim(run);
  is_settled_ = owned_ = true;
  make_folders(path());
  remove_partial_files(path());
  if (std::error_code unknown; !hparams_.is_none() || !exists(path() / "hparams.yaml", unknown)) {
    write_text_file(path() / "hparams.yaml", hparams_yaml(hparams_));
  }
}

void LogFolder::teardown() {
  std::error_code error;
  if (std::exchange(has_created_, false)) remove(place(), error);
  owned_ = owned_ && exists(place(), error) && !is_empty(place(), error);
  lock_.reset();
}

State LogFolder::state() const {
  if (!owned_) return {};
  return {{"root", root_name()}, {"version", number_}, {"place", root_.full().string()}, {"fixed", fixed_version_}};
}

void LogFolder::load(const State& state) {
  is_continued_ = false;
  if (state.is_none() || state.at("fixed").as<std::optional<std::string>>() != fixed_version_) return;
  const std::filesystem::path place = state.at("place").as<std::string>();
  std::error_code unknown;
  const bool has_moved = !exists(place, unknown) && state.at("root").as<std::string>() == root_name();
  if (!has_moved && (place.empty() || FixedPath{place}.full() != root_.full())) return;
  number_ = state.at("version").as<std::int64_t>();
  is_continued_ = owned_ = true;
}

void LogFolder::claim(const RunContext& run) {
  if (fixed_version_) return;
  std::optional<std::int64_t>& agreed = run.shared<AgreedVersions>().by_root[root_.full()];
  if (agreed) {
    is_continued_ &= number_ == *agreed;
    number_ = *agreed;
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

bool LogFolder::lock() {
  lock_.reset();
  lock_ = std::make_shared<FileLock>(FileLock::occupy(place()));
  return lock_->result() != FileLock::Result::busy;
}

std::string LogFolder::root_name() const {
  return fmt::format("{:?}", (given_root_ / ".").lexically_normal().generic_string());
}

std::int64_t LogFolder::next_number() const {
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

}  // namespace fulmen::detail

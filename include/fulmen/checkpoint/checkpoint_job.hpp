#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <future>
#include <iterator>
#include <set>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <c10/util/ScopeExit.h>

#include <fulmen/base/os/file_lock.hpp>
#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/checkpoint/entries.hpp>
#include <fulmen/checkpoint/ranks.hpp>
#include <fulmen/checkpoint/shards.hpp>
#include <fulmen/formats/torch/torch_writer.hpp>

namespace fulmen::detail {

/// Writes one checkpoint to several paths: first each rank its shard, if it has one, and then rank 0 the checkpoint.
/// All ranks make the same calls, from the thread that trains.
class CheckpointJob {
 public:
  using Paths = std::vector<std::filesystem::path>;

  /// What rank 0 does before and after it writes, on the thread that writes.
  struct Steps {
    /// May change the paths. If it leaves none, nothing is written.
    std::function<void(const State& checkpoint, Paths& paths)> before;
    std::function<void()> after = [] {};
    bool sweeps = true;  ///< Whether to remove from the folder what killed saves have left.
  };

  /// In the background, the checkpoint's tensors must not change until the job has ended.
  CheckpointJob(const Ranks& ranks, Paths paths, State checkpoint, bool in_background, Steps steps)
      : paths_{std::move(paths)},
        checkpoint_{std::move(checkpoint)},
        steps_{std::move(steps)},
        rank_{ranks.global_rank()},
        policy_{in_background ? std::launch::async : std::launch::deferred} {
    if (checkpoint_.contains(own_shard_key))
      shards_ = {.folder = {}, .id = ranks.broadcast(claim_shards()).as<std::string>(), .ranks = ranks.world_size()};
    start();
  }
  CheckpointJob(const CheckpointJob&) = delete;
  CheckpointJob& operator=(const CheckpointJob&) = delete;
  ~CheckpointJob() = default;

  /// Returns whether the job has ended. With `waits` it runs to its end. If any rank has failed, all throw.
  bool advance(const Ranks& ranks, bool waits) {
    for (;; start()) {
      const int own = static_cast<int>(status(waits));
      const std::vector<int> all =
          ranks.world_size() == 1 ? std::vector{own} : State(ranks.all_gather(own)).as<std::vector<int>>();
      if (std::ranges::count(all, static_cast<int>(Status::running)) > 0) return false;
      throw_failure(std::ranges::find(all, static_cast<int>(Status::failed)) - all.begin(), std::ssize(all));
      if (is_last_phase_) return true;
    }
  }

  /// Waits for this rank's thread alone, when the others cannot be asked, and throws what that has thrown. Rank 0 still
  /// finishes a sharded checkpoint if the others' files turn up.
  void abandon() {
    if (policy_ != std::launch::async) return;
    if (status(/*waits=*/true) == Status::done && !is_last_phase_ && rank_ == 0) {
      if (!await_shards()) throw IoError{paths_.front(), "it is not saved, since a rank has not written its shard"};
      start();
    }
    if (status(/*waits=*/true) == Status::failed) std::rethrow_exception(failure_);
  }

 private:
  enum class Status : std::uint8_t { running, done, failed };

  /// What the names of all this run's shards begin with.
  [[nodiscard]] std::string run_prefix() const {
    return fmt::format("{:016x}", digest_of(saved_or<State>(checkpoint_, run_key, {})));
  }

  /// Keeps other saves from taking the new shards for orphans, and returns their id.
  std::string claim_shards() {
    if (rank_ != 0) return "";
    for (std::error_code ignored; const auto& path : paths_) {
      create_directories(folder_of(path), ignored);  // writing tells what is wrong
      claims_.push_back(FileLock::occupy(folder_of(path), shard_folder(path).filename().string()));
    }
    return run_prefix() + unique_name();
  }

  static std::filesystem::path folder_of(const std::filesystem::path& path) { return path.parent_path() / "."; }

  static std::string shards_id_of(const std::filesystem::path& path) {
    const State shards = peek(path, shards_key);
    return shards.contains("id") && shards.at("id").is<std::string>() ? shards.at("id").as<std::string>() : "";
  }

  /// Removes this run's shards that no file in the folder needs.
  void remove_orphan_shards(const std::filesystem::path& folder) const {
    Paths files;
    Paths orphan_folders;
    std::error_code error;
    for (std::filesystem::directory_iterator entry{folder, error}; entry != end(entry); entry.increment(error)) {
      std::error_code unknown;
      if (entry->path().extension() != ".shards") {
        if (entry->is_regular_file(unknown)) files.push_back(entry->path());
      } else if (!exists(folder / entry->path().stem(), unknown) &&
                 FileLock::occupy(folder, entry->path().filename().string()).result() == FileLock::Result::held) {
        orphan_folders.push_back(entry->path());
      }
    }
    if (orphan_folders.empty()) return;
    std::set<std::string> needed;  // a checkpoint may have been renamed
    for (const auto& file : files) needed.insert(shards_id_of(file));
    for (const auto& shards : orphan_folders) {
      remove_partial_files(shards);
      for (std::filesystem::directory_iterator entry{shards, error}; entry != end(entry); entry.increment(error)) {
        const std::string name = entry->path().filename().string();
        if (name.starts_with(run_prefix()) && !needed.contains(name.substr(0, name.find('-')))) remove(*entry, error);
      }
      remove(shards, error);  // if it is empty
    }
  }

  [[nodiscard]] Shards shards_beside(const std::filesystem::path& path) const {
    return {shard_folder(path).filename().string(), shards_.id, shards_.ranks};
  }

  /// Waits until all shards exist. A shard has its name only once it is whole.
  [[nodiscard]] bool await_shards() const {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{10};
    for (std::error_code unknown; const auto& path : paths_) {
      for (std::int64_t rank = 0; rank < shards_.ranks; ++rank) {
        while (!exists(shards_beside(path).file(path, rank), unknown)) {
          if (std::chrono::steady_clock::now() > deadline) return false;
          std::this_thread::sleep_for(std::chrono::milliseconds{10});
        }
      }
    }
    return true;
  }

  void start() {
    const State shard = take_entry(checkpoint_, own_shard_key);
    is_last_phase_ = shard.is_none();
    work_ = std::async(policy_, [this, shard] { is_last_phase_ ? write_whole() : write_shard(shard); });
  }

  void write_shard(const State& shard) const {
    Paths files;
    for (const auto& path : paths_) files.push_back(shards_beside(path).file(path, rank_));
    write_torch_files(files, shard);
  }

  void write_whole() {
    if (rank_ != 0) return;
    auto unless_written = c10::make_scope_exit([&] { remove_own_shards(); });
    Paths paths = paths_;
    steps_.before(checkpoint_, paths);
    if (paths.empty()) return;
    if (steps_.sweeps) {
      remove_partial_files(paths.front().parent_path());
      remove_orphan_shards(folder_of(paths.front()));
    }
    if (shards_.ranks > 0) {
      if (!await_shards())
        throw IoError{paths.front(), "rank 0 does not see all shards. Save to a folder that the ranks share"};
      State::List folders;
      for (const auto& path : paths_) folders.emplace_back(shards_beside(path).folder);
      checkpoint_[shards_key] = {{"folders", folders}, {"id", shards_.id}, {"ranks", shards_.ranks}};
    }
    write_torch_files(paths, with_versions(checkpoint_));
    unless_written.release();
    if (paths == paths_) {
      for (const auto& path : paths) remove_other_shards(path, shards_.id);
    }
    steps_.after();
  }

  /// Cleans up after a failure. Of several checkpoints one may already be written, and that one keeps its shards.
  void remove_own_shards() const {
    if (shards_.ranks == 0) return;
    for (std::error_code ignored; const auto& path : paths_) {
      if (shards_id_of(path) == shards_.id) continue;
      for (std::int64_t rank = 0; rank < shards_.ranks; ++rank) remove(shards_beside(path).file(path, rank), ignored);
      remove(shard_folder(path), ignored);  // if it is empty
    }
  }

  Status status(bool waits) {
    if (work_.valid() && !waits && work_.wait_for(std::chrono::seconds{0}) == std::future_status::timeout)
      return Status::running;
    try {
      if (work_.valid()) work_.get();
    } catch (...) {
      failure_ = std::current_exception();
    }
    return failure_ ? Status::failed : Status::done;
  }

  void throw_failure(std::int64_t rank, std::int64_t ranks) const {
    if (rank == ranks) return;
    if (!is_last_phase_ && rank_ == 0) remove_own_shards();  // they may be what has filled the disk
    if (failure_) std::rethrow_exception(failure_);
    throw IoError{paths_.front(),
                  fmt::format("rank {} could not write the checkpoint; its own error gives the cause", rank)};
  }

  Paths paths_;
  State checkpoint_;
  Steps steps_;
  Shards shards_;
  std::vector<FileLock> claims_;
  int rank_;
  std::launch policy_;
  bool is_last_phase_ = false;
  std::exception_ptr failure_;
  std::future<void> work_;  // last, so that its thread has ended before the rest goes
};

}  // namespace fulmen::detail

#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/state.hpp>

// A sharded checkpoint leaves out large data that belongs to single ranks, such as their shares of the optimizers'
// tensors. Each rank writes that to a file of its own, its shard. The shards are written first, under names that no
// other save has, so the checkpoint is whole once it has its name.

namespace fulmen::detail {

/// The entry of a collected checkpoint that holds what only this rank has.
inline constexpr const char* own_shard_key = "shard";
/// The entry that holds a patch for each rank, which turns rank 0's states into its own.
inline constexpr const char* own_states_key = "own_states";

/// The entry of a file that names its shards.
inline constexpr const char* shards_key = "shards";

inline std::filesystem::path shard_folder(const std::filesystem::path& checkpoint) {
  return std::filesystem::path{checkpoint} += ".shards";
}

/// Where one checkpoint's shards are.
struct Shards {
  std::string folder;  ///< Beside the checkpoint.
  std::string id;
  std::int64_t ranks = 0;

  /// One state may be written under several names, each with a copy of the shards. A file takes those of its own name
  /// or, if it has been renamed, the first that are still there.
  static Shards from(const State& state, const std::filesystem::path& checkpoint) {
    auto folders = state.at("folders").as<std::vector<std::string>>();
    folders.insert(folders.begin(), shard_folder(checkpoint).filename().string());
    std::vector<Shards> candidates;
    candidates.reserve(folders.size());
    for (const std::string& folder : folders)
      candidates.push_back(checked({folder, state.at("id").as<std::string>(), saved_count(state, "ranks")}));
    std::error_code unknown;
    const auto found =
        std::ranges::find_if(candidates, [&](const Shards& each) { return exists(each.file(checkpoint, 0), unknown); });
    if (found != candidates.end() && found != candidates.begin()) {
      warn(fmt::format(
          "{} needs the folder {}, which goes when the checkpoint of that name does. To keep it, use merge_checkpoint.",
          checkpoint.string(), found->folder));
    }
    return found != candidates.end() ? *found : candidates.front();
  }

  static Shards checked(Shards shards) {
    if (!shards.folder.ends_with(".shards") ||
        (shards.folder + shards.id).find_first_of(std::string_view{"/\0", 2}) != std::string::npos) {
      damaged("it names shards outside its folder");
    }
    return shards;
  }

  [[nodiscard]] std::filesystem::path file(const std::filesystem::path& checkpoint, std::int64_t rank) const {
    return checkpoint.parent_path() / folder / fmt::format("{}-rank{}.pt", id, rank);
  }
};

/// Deletes the shards of the earlier checkpoints of that name, and of saves that were killed.
inline void remove_other_shards(const std::filesystem::path& checkpoint, const std::string& own_id) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry{shard_folder(checkpoint), error}; entry != end(entry);
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    const bool is_shard =
        (name.ends_with(".pt") && name.find("-rank") != std::string::npos) || name.ends_with(".partial");
    if (is_shard && !name.starts_with(own_id + "-")) remove(entry->path(), error);
  }
  remove(shard_folder(checkpoint), error);  // if it is empty
}

/// Moves the optimizers' entries for single parameters to the checkpoint's shard, with what `at_stop` says of them.
inline void split_off_shard(State& checkpoint, State gradients) {
  State::List optimizers = checkpoint.at("optimizer_states").list();
  State::List entries;
  for (State& optimizer : optimizers) entries.push_back(std::exchange(optimizer["state"], State::Dict{}));
  checkpoint["optimizer_states"] = std::move(optimizers);
  State::List shared_changes;
  State::List own_changes;
  for (const State& change : checkpoint.at("at_stop").list()) {
    const State::List& path = change.at("path").list();
    if (path.size() < 3 || !same_leaf(path[0], "optimizer_states") || !same_leaf(path[2], "state")) {
      shared_changes.push_back(change);
    } else if (path.size() > 3) {
      own_changes.push_back(change);
    } else {  // as it stands, it would replace the other ranks' entries too
      for (const auto& [index, entry] : change.at("value").dict())
        own_changes.push_back({{"path", State::List{path[0], path[1], path[2], State(index)}}, {"value", entry}});
    }
  }
  checkpoint["at_stop"] = std::move(shared_changes);
  State& shard = checkpoint[own_shard_key];
  shard["optimizers"] = std::move(entries);
  shard["gradients"] = std::move(gradients);
  shard["at_stop"] = std::move(own_changes);
}

/// The reverse of `split_off_shard`, for one rank's shard.
inline void join_shard(State& checkpoint, const State& shard, std::int64_t rank) {
  if (const State* own = shard.find(own_states_key)) {
    place_in(checkpoint, {State(own_states_key), State(rank)}) = *own;
    if (!shard.contains("optimizers")) return;
  }
  for (std::int64_t optimizer = 0; const State& entries : shard.at("optimizers").list()) {
    State& all = place_in(checkpoint, {State("optimizer_states"), State(optimizer++), State("state")});
    for (const auto& [index, entry] : entries.dict()) all[index] = entry;
  }
  place_in(checkpoint, {State("loop"), State(rank), State("gradients")}) = shard.at("gradients");
  State::List changes = checkpoint.at("at_stop").list();
  changes.insert(changes.end(), shard.at("at_stop").list().begin(), shard.at("at_stop").list().end());
  checkpoint["at_stop"] = std::move(changes);
}

}  // namespace fulmen::detail

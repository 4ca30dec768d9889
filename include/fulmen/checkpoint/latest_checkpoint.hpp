#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <fulmen/base/run_id.hpp>
#include <fulmen/tensor/state.hpp>

// Tells which run a checkpoint belongs to, and how far it has got.

namespace fulmen {

namespace detail {

/// What a checkpoint tells of itself, without its tensors.
struct CheckpointLabel {
  std::filesystem::path path;
  std::int64_t version = 0;  ///< Of its format, or 0 if fulmen did not write it.
  RunId run{""};
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  std::filesystem::file_time_type time{};
  State author{};  ///< The entry "written_by".

  /// How far it has got. The name only settles ties.
  [[nodiscard]] auto progress() const { return std::tie(step, epoch, time, path); }

  static CheckpointLabel read(const std::filesystem::path& path);

  /// Nothing if the file is absent or cannot be read.
  static std::optional<CheckpointLabel> try_read(const std::filesystem::path& path);
};

/// The `.ckpt` files in a folder, which need not exist.
std::vector<std::filesystem::path> checkpoints_in(const std::filesystem::path& folder);

/// Why no run should resume from the file: its weights or optimizers' states cannot be read, or the model is ruined.
std::optional<std::string> fault_of(const std::filesystem::path& path);

}  // namespace detail

/// The `.ckpt` file in a folder that is furthest on, if any. A damaged or ruined file is passed over with a warning. It
/// is an `IoError` if that leaves none, or if the files are of several runs.
[[nodiscard]] std::optional<std::filesystem::path> latest_checkpoint(const std::filesystem::path& folder);

}  // namespace fulmen

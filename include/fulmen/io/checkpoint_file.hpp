#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <tuple>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/io/checkpoint_reader.hpp>
#include <fulmen/io/failure.hpp>
#include <fulmen/io/spoiled_weights.hpp>
#include <fulmen/io/torch_reader.hpp>
#include <fulmen/io/torch_writer.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

namespace detail {

/// Orders checkpoints by how far they got. The name only settles ties.
using CheckpointProgress =
    std::tuple<std::int64_t, std::int64_t, std::filesystem::file_time_type, std::filesystem::path>;

inline CheckpointProgress read_progress(const std::filesystem::path& path) try {
  const InputFile file{path};
  TorchReader reader{file};
  const State step = reader.read({"global_step"});
  const State epoch = reader.read({"epoch"});
  if (step.is_none() || epoch.is_none()) file_failure("it has no global_step or no epoch");
  return {step.as<std::int64_t>(), epoch.as<std::int64_t>(), std::filesystem::last_write_time(path), path};
} catch (...) {
  rethrow_as_io_error(path);
}

/// Throws if the file's weights or optimizers' states cannot be read, or if its weights are not finite.
FULMEN_DETAIL_PREBUILT void require_sound_weights(const std::filesystem::path& path) try {
  CheckpointReader reader;
  const State checkpoint = reader.open(path);
  for (const State& optimizer : saved_or<std::vector<State>>(checkpoint, "optimizer_states", {})) {
    const State* entries = optimizer.find("state");
    if (entries == nullptr || !entries->is<State::Dict>()) continue;
    for (const auto& [index, entry] : entries->dict()) static_cast<void>(reader.filled(entry));
  }
  const auto name = spoiled_weight(checkpoint, reader.fetcher());
  if (name) throw IoError{path, "its weight '" + *name + "' is not finite"};
} catch (const StateError&) {
  rethrow_as_io_error(path);
}

FULMEN_DETAIL_PREBUILT State with_versions(State checkpoint) {
  checkpoint[format_version_key] = checkpoint_format_version;
  // Lightning rewrites checkpoints from before 2.0, and warns about those newer than itself.
  if (!checkpoint.contains("pytorch-lightning_version")) checkpoint["pytorch-lightning_version"] = "2.0.0";
  return checkpoint;
}

FULMEN_DETAIL_PREBUILT bool is_sharded(const std::filesystem::path& path) try {
  const InputFile file{path};
  return !TorchReader{file}.read({shards_key}).is_none();
} catch (const std::exception&) {
  return false;
}

/// Who wrote a checkpoint, as its entry "written_by" tells. Nothing if the file is absent or cannot be read.
FULMEN_DETAIL_PREBUILT State author_of(const std::filesystem::path& path) try {
  const InputFile file{path};
  return TorchReader{file}.read({"written_by"});
} catch (const std::exception&) {
  return {};
}

}  // namespace detail

/// Saves a dictionary as a checkpoint, creating its folders. An earlier file of that name stays until this one is whole
/// and on disk. Every failure is an `IoError`.
FULMEN_DETAIL_PREBUILT void write_checkpoint(const std::filesystem::path& path, const State& checkpoint) {
  if (!checkpoint.is<State::Dict>() && !checkpoint.is_none()) throw IoError{path, "a checkpoint must be a dictionary"};
  detail::write_torch_files({path}, detail::with_versions(checkpoint));
}

/// Reads a checkpoint of fulmen or Lightning, with its tensors on the CPU and any shards joined. Every failure is an
/// `IoError`.
[[nodiscard]] FULMEN_DETAIL_PREBUILT State read_checkpoint(const std::filesystem::path& path) {
  detail::CheckpointReader reader;
  return reader.filled(reader.open(path));
}

/// Writes a sharded checkpoint as one ordinary file, a tensor at a time. The two paths may be the same.
FULMEN_DETAIL_PREBUILT void merge_checkpoint(const std::filesystem::path& sharded,
                                             const std::filesystem::path& merged) {
  detail::CheckpointReader reader;
  const State checkpoint = detail::with_versions(reader.open(sharded));
  detail::write_torch_files({merged}, checkpoint, reader.fetcher());
  if (std::error_code unknown; equivalent(sharded, merged, unknown)) detail::remove_other_shards(sharded, "");
}

/// The `.ckpt` file in `folder` that is furthest on, by `global_step`, `epoch` and modification time; none if there is
/// none, or no folder. It passes over files that are unreadable or whose weights are not finite, with a warning.
[[nodiscard]] FULMEN_DETAIL_PREBUILT std::optional<std::filesystem::path> latest_checkpoint(
    const std::filesystem::path& folder) {
  const auto pass_over = [](const IoError& fault) {
    warn(std::string{"[latest_checkpoint] passing over "} + fault.what());
  };
  std::set<detail::CheckpointProgress, std::greater<>> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry{folder, error}; entry != end(entry); entry.increment(error)) {
    if (entry->path().extension() != ".ckpt") continue;
    try {
      files.insert(detail::read_progress(entry->path()));
    } catch (const IoError& fault) {
      pass_over(fault);
    }
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw IoError{folder, "cannot list the folder: " + error.message()};
  }
  for (const auto& [step, epoch, time, path] : files) {
    try {
      detail::require_sound_weights(path);
      return path;
    } catch (const IoError& fault) {
      pass_over(fault);
    }
  }
  return std::nullopt;
}

}  // namespace fulmen

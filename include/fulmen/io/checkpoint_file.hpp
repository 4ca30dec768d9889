#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <string>
#include <system_error>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/io/checkpoint_reader.hpp>
#include <fulmen/io/failure.hpp>
#include <fulmen/io/torch_reader.hpp>
#include <fulmen/io/torch_writer.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

namespace detail {

FULMEN_DETAIL_PREBUILT State with_versions(State checkpoint) {
  checkpoint[format_version_key] = checkpoint_format_version;
  // Lightning rewrites checkpoints from before 2.0, and warns about those newer than itself.
  if (!checkpoint.contains("pytorch-lightning_version")) checkpoint["pytorch-lightning_version"] = "2.0.0";
  return checkpoint;
}

/// One small entry of a file. Nothing if the file is absent or cannot be read.
FULMEN_DETAIL_PREBUILT State peek(const std::filesystem::path& path, const char* key) try {
  const InputFile file{path};
  return TorchReader{file}.read({key});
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

}  // namespace fulmen

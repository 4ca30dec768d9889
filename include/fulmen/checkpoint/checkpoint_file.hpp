#pragma once

#include <filesystem>

#include <fulmen/checkpoint/ranks.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

namespace detail {

/// The checkpoint with fulmen's format version and Lightning's version.
State with_versions(State checkpoint);

/// One small entry of a file. Nothing if the file is absent or cannot be read.
State peek(const std::filesystem::path& path, const char* key);

/// Writes a checkpoint and waits for it. All ranks call this, and all throw if it fails.
void write_on_all_ranks(const Ranks& ranks, const std::filesystem::path& path, const State& checkpoint);

}  // namespace detail

/// Saves a dictionary as a checkpoint, creating its folders. An earlier file of that name stays until this one is whole
/// and on disk. Every failure is an `IoError`.
void write_checkpoint(const std::filesystem::path& path, const State& checkpoint);

/// Reads a checkpoint of fulmen or Lightning. Its tensors are on the CPU, and any shards are joined. Every failure is
/// an `IoError`.
[[nodiscard]] State read_checkpoint(const std::filesystem::path& path);

/// Writes a sharded checkpoint as one ordinary file, a tensor at a time. The two paths may be the same.
void merge_checkpoint(const std::filesystem::path& sharded, const std::filesystem::path& merged);

}  // namespace fulmen

#pragma once

#include <exception>
#include <filesystem>
#include <string>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/log_file.hpp>
#include <fulmen/checkpoint/checkpoint_file.hpp>
#include <fulmen/checkpoint/checkpoint_reader.hpp>
#include <fulmen/checkpoint/shards.hpp>
#include <fulmen/checkpoint/spoiled_weights.hpp>

namespace fulmen::detail {

/// Copies a checkpoint that is about to be replaced, so that the original stays until the new file is whole. Returns
/// the copy, whose name is `shown` with a number.
inline std::filesystem::path set_aside(const std::filesystem::path& path, const std::filesystem::path& shown) {
  std::filesystem::path copy = keep_copy(path, shown);
  try {
    if (!peek(copy, shards_key).is_none()) merge_checkpoint(path, copy);  // its shards go with the name
  } catch (const IoError& error) {
    warn(error.what());
  }
  return copy;
}

/// Whether the file holds that buffer from before it was spoiled. Such a file is copied before it is replaced.
inline bool has_sound_buffer(const std::filesystem::path& path, const std::string& name) try {
  CheckpointReader reader;
  const State checkpoint = reader.open(path, /*with_shards=*/false);
  return !is_spoiled(checkpoint, name, reader.fetch(checkpoint.at("state_dict").at(name).as<at::Tensor>()));
} catch (const std::exception&) {
  return false;
}

}  // namespace fulmen::detail

#pragma once

#include <filesystem>
#include <string_view>
#include <system_error>

#include <fulmen/base/fixed_path.hpp>
#include <fulmen/base/os/log_file.hpp>
#include <fulmen/io/checkpoint_file.hpp>

namespace fulmen::detail {

/// Copies a checkpoint that is about to be replaced, which keeps its name too until the new file is whole.
FULMEN_DETAIL_PREBUILT void set_aside(std::string_view owner, const FixedPath& path) {
  if (std::error_code unknown; !is_regular_file(path.full(), unknown)) return;
  const std::filesystem::path copy = keep_copy(path.full(), path.shown());
  try {
    if (is_sharded(copy)) merge_checkpoint(path.full(), copy);  // its shards go with the name
  } catch (const IoError& error) {
    warn(error.what());
  }
  warn(fmt::format("[{}] this run did not resume from the file in its way, which is now {}.", owner, copy.string()));
}

}  // namespace fulmen::detail

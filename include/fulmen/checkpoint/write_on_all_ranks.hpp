#pragma once

#include <filesystem>

#include <fulmen/checkpoint/ranks.hpp>

namespace fulmen::detail {

/// All ranks call this, and all hear if it fails.
void write_on_all_ranks(const Ranks& ranks, const std::filesystem::path& path, const State& checkpoint);

}  // namespace fulmen::detail

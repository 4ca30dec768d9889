#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fulmen/config/settings.hpp>

namespace fulmen::detail::config {

/// A program's arguments, sorted by what they ask for.
struct CommandLine {
  std::vector<std::filesystem::path> files;
  std::vector<std::pair<const Setting*, std::string>> flags;
  bool wants_help = false;
  bool wants_config = false;
};

CommandLine read_command_line(std::span<const char* const> words, const Settings& settings);

/// Text is taken as it is. Only a list is YAML, and its brackets may be left out.
void apply_flag(const Setting& setting, const std::string& text);

std::string help_text(std::string_view program, const Settings& settings);

/// As a person would write the file.
std::string config_text(const State& section, std::size_t indent = 0);

}  // namespace fulmen::detail::config

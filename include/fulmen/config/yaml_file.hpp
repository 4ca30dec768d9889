#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <set>
#include <sstream>
#include <string>
#include <utility>

#include <yaml-cpp/yaml.h>

#include <fulmen/base/os/input_file.hpp>
#include <fulmen/config/settings.hpp>

namespace fulmen::detail::config {

inline constexpr std::uint64_t max_file_bytes = 1 << 20;

/// Gives the settings what one file says.
class YamlFile {
 public:
  YamlFile(const std::filesystem::path& path, const Settings& settings) : path_{path.string()}, settings_{settings} {}

  void apply() try {
    const std::string text = read();
    const YAML::Node root = YAML::Load(text);
    if (!root.IsMap() && !root.IsNull()) refuse(root.Mark(), "the file must hold lines such as `name: value`");
    refuse_second_document(text, root);
    apply(root, "");
  } catch (const YAML::Exception& error) {
    refuse(error.mark, fmt::format("this is not YAML ({:.100}). Indent with spaces, and quote odd text", error.msg));
  }

 private:
  [[nodiscard]] std::string read() const try {
    const InputFile file{path_};
    if (file.size() > max_file_bytes) file_failure(fmt::format("a config may have at most {} bytes", max_file_bytes));
    return file.read(0, file.size());
  } catch (const std::exception& error) {
    throw IoError{path_, error.what()};
  }

  [[nodiscard]] std::string place(const YAML::Mark& mark) const {
    return fmt::format("{}:{}", path_, std::max(0, mark.line) + 1);
  }

  [[noreturn]] void refuse(const YAML::Mark& mark, std::string_view problem) const {
    misconfigured("[parse_config] {}: {}.", place(mark), problem);
  }

  /// `Load` would pass over it in silence, and `LoadAll` never returns from some inputs.
  void refuse_second_document(const std::string& text, const YAML::Node& root) const {
    std::istringstream lines{text};
    bool has_ended = false;
    YAML::Mark mark;
    for (std::string line; std::getline(lines, line); ++mark.line) {
      const bool is_marker = line.starts_with("---") || line.starts_with("...");
      has_ended |= is_marker && (root.IsNull() || mark.line > root.Mark().line);
      const std::size_t start = line.find_first_not_of(" \t\r", is_marker ? 3 : 0);
      if (has_ended && start != std::string::npos && line[start] != '#')
        refuse(mark, "a second document begins. Put it in a file of its own, with another --config");
    }
  }

  void apply(const YAML::Node& section, const std::string& prefix) {
    for (const auto& entry : section) {
      const YAML::Mark mark = entry.first.Mark();
      const std::string name = prefix + with_underscores(entry.first.Scalar());
      const auto is_within = [start = name + '.'](const Setting& setting) { return setting.name.starts_with(start); };
      if (!seen_.insert(name).second) refuse(mark, fmt::format("{} is given twice. Remove one", name));
      if (std::ranges::none_of(settings_, is_within)) {
        assign(find_setting(settings_, name, place(mark)), entry.second, place(mark));
      } else if (entry.second.IsMap() || entry.second.IsNull()) {
        apply(entry.second, name + '.');
      } else {
        refuse(mark, fmt::format("{} is a section. Put its settings on indented lines below it", name));
      }
    }
  }

  std::string path_;
  const Settings& settings_;
  std::set<std::string> seen_;
};

}  // namespace fulmen::detail::config

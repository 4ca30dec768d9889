#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <yaml-cpp/yaml.h>

#include <fulmen/config/assignments.hpp>
#include <fulmen/config/yaml_outline.hpp>

namespace fulmen::detail::config {

/// Gives the settings what one file says.
class YamlFile {
 public:
  YamlFile(const std::filesystem::path& path, const Settings& settings, Assignments& assignments);

  void apply();

 private:
  using Entries = std::vector<std::pair<YAML::Node, YAML::Node>>;

  [[nodiscard]] std::string read() const;

  [[nodiscard]] std::string place(const YAML::Mark& mark) const;

  [[noreturn]] void refuse(const YAML::Mark& mark, std::string_view problem) const;

  /// `Load` passes over all that follows the first document, and over an open quote if a line break ends the text.
  /// `LoadAll` never returns from some inputs.
  void require_one_whole_document(const std::string& text);

  /// Adds a section's own entries, and then those that its `<<` brings under other names.
  void collect(const YAML::Node& section, std::set<std::string>& names, Entries& entries) const;

  /// Whether an entry is there only for its aliases. With a name close to a setting's, it is a mistake.
  [[nodiscard]] bool only_holds_anchor(const std::string& name, const YAML::Node& key, const YAML::Node& value) const;

  void apply(const YAML::Node& section, const std::string& prefix);

  std::string path_;
  const Settings& settings_;
  Assignments& assignments_;
  YamlOutline outline_;
  std::set<std::string> seen_;
};

}  // namespace fulmen::detail::config

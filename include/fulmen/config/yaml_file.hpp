#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <yaml-cpp/yaml.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/encoding.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/config/assignments.hpp>
#include <fulmen/config/yaml_outline.hpp>

namespace fulmen::detail::config {

/// Gives the settings what one file says.
class YamlFile {
 public:
  YamlFile(const std::filesystem::path& path, const Settings& settings, Assignments& assignments)
      : path_{path.string()}, settings_{settings}, assignments_{assignments} {}

  void apply() try {
    const std::string text = read();
    require_one_whole_document(text);
    const YAML::Node root = YAML::Load(text);
    if (!root.IsMap() && !root.IsNull()) refuse(root.Mark(), "the file must hold lines such as `name: value`");
    apply(root, "");
  } catch (const Refusal& refusal) {
    refuse(refusal.mark, refusal.problem);
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) refuse(outline_.last_place, "a quote is not closed");
    const std::string cause = error.msg.substr(0, error.msg.find(": "));  // what follows may be a password
    refuse(error.mark, fmt::format("this is not YAML ({:.100}). Indent with spaces, and quote odd text", cause));
  }

 private:
  using Entries = std::vector<std::pair<YAML::Node, YAML::Node>>;

  [[nodiscard]] std::string read() const try {
    constexpr std::uint64_t max_file_bytes = 1 << 20;
    const InputFile file{path_};
    if (file.size() > max_file_bytes) file_failure(fmt::format("a config may have at most {} bytes", max_file_bytes));
    std::string text = decoded(file.read(0, file.size()));
    // yaml-cpp does not end a line at a CR alone, so a first comment would take in the whole file.
    for (std::size_t i = 0; i < text.size(); ++i) text[i] = text[i] == '\r' && text[i + 1] != '\n' ? '\n' : text[i];
    return text;
  } catch (const std::exception& error) {
    throw IoError{path_, error.what()};
  }

  [[nodiscard]] std::string place(const YAML::Mark& mark) const {
    return fmt::format("{}:{}", path_, std::max(0, mark.line) + 1);
  }

  [[noreturn]] void refuse(const YAML::Mark& mark, std::string_view problem) const {
    misconfigured("[parse_config] {}: {}.", place(mark), problem);
  }

  /// `Load` passes over all that follows the first document, and over an open quote if a line break ends the text.
  /// `LoadAll` never returns from some inputs.
  void require_one_whole_document(const std::string& text) {
    constexpr int most_documents = 100;
    std::istringstream stream{text.substr(0, text.find_last_not_of(" \t\r\n") + 1)};
    YAML::Parser parser{stream};
    parser.HandleNextDocument(outline_);
    outline_.first_value.reset();
    for (int count = 1; parser.HandleNextDocument(outline_); ++count) {
      if (!outline_.first_value && count < most_documents) continue;
      refuse(outline_.first_value.value_or(outline_.last_place),
             "a second document begins. Indent the lines alike, or give it a file of its own");
    }
  }

  /// Adds a section's own entries, and then those that its `<<` brings under other names.
  void collect(const YAML::Node& section, std::set<std::string>& names, Entries& entries) const {
    std::set<std::string> own;
    std::vector<YAML::Node> merged;
    for (const auto& entry : section) {
      const std::string name = with_underscores(entry.first.Scalar());
      if (!own.insert(name).second) refuse(entry.first.Mark(), fmt::format("{:.100} is given twice. Remove one", name));
      if (name != "<<") {
        if (names.insert(name).second) entries.emplace_back(entry.first, entry.second);
      } else if (entry.second.IsSequence()) {
        for (const YAML::Node& element : entry.second) merged.push_back(element);
      } else {
        merged.push_back(entry.second);
      }
    }
    for (const YAML::Node& other : merged) {
      if (!other.IsMap()) refuse(other.Mark(), "<< takes a section or a list of sections, as in `<<: *defaults`");
      collect(other, names, entries);
    }
  }

  /// Whether an entry is there only for its aliases. A name close to a setting's is taken for a typo.
  [[nodiscard]] bool only_holds_anchor(const std::string& name, const YAML::Node& key, const YAML::Node& value) const {
    const std::string_view given = std::string_view{name}.substr(0, std::min<std::size_t>(name.find('.'), 100));
    const auto is_near = [&](const Setting& setting) {
      const std::string_view known = std::string_view{setting.name}.substr(0, setting.name.find('.'));
      return std::ranges::is_permutation(given, known) || edit_distance(given, known) <= known.size() / 4;
    };
    return key.Mark().pos < value.Mark().pos && outline_.is_aliased(value.Mark()) &&
           std::ranges::none_of(settings_, is_near);
  }

  void apply(const YAML::Node& section, const std::string& prefix) {
    std::set<std::string> names;
    Entries entries;
    collect(section, names, entries);
    for (const auto& entry : entries) {
      const YAML::Mark mark = entry.first.Mark();
      const std::string name = prefix + with_underscores(entry.first.Scalar());
      const auto is_within = [start = name + '.'](const Setting& setting) { return setting.name.starts_with(start); };
      if (prefix.empty() && only_holds_anchor(name, entry.first, entry.second)) continue;
      if (!seen_.insert(name).second) refuse(mark, fmt::format("{} is given twice. Remove one", name));
      if (std::ranges::none_of(settings_, is_within)) {
        assignments_.add(find_setting(settings_, name, place(mark)), entry.second, place(mark));
      } else if (entry.second.IsMap() || entry.second.IsNull()) {
        apply(entry.second, name + '.');
      } else {
        refuse(mark, fmt::format("{} is a section. Put its settings on indented lines below it", name));
      }
    }
  }

  std::string path_;
  const Settings& settings_;
  Assignments& assignments_;
  YamlOutline outline_;
  std::set<std::string> seen_;
};

}  // namespace fulmen::detail::config

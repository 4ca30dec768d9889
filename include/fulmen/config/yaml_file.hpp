#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <string_view>

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <fulmen/base/os/input_file.hpp>
#include <fulmen/config/settings.hpp>

namespace fulmen::detail::config {

inline constexpr std::uint64_t max_file_bytes = 1 << 20;

/// Notes where yaml-cpp's parser has met values.
struct ValuePlaces final : YAML::EventHandler {
  std::optional<YAML::Mark> first;
  YAML::Mark last;

  // NOLINTBEGIN(readability-named-parameter)
  void OnScalar(const YAML::Mark& mark, const std::string&, YAML::anchor_t, const std::string&) override {
    first = first.value_or(last = mark);
  }
  void OnDocumentStart(const YAML::Mark& mark) override { last = mark; }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}
  // NOLINTEND(readability-named-parameter)
};

/// Gives the settings what one file says.
class YamlFile {
 public:
  YamlFile(const std::filesystem::path& path, const Settings& settings) : path_{path.string()}, settings_{settings} {}

  void apply() try {
    const std::string text = read();
    require_one_whole_document(text);
    const YAML::Node root = YAML::Load(text);
    if (!root.IsMap() && !root.IsNull()) refuse(root.Mark(), "the file must hold lines such as `name: value`");
    apply(root, "");
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) refuse(values_.last, "a quote is not closed");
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

  /// `Load` passes over all that follows the first document, and over an open quote if a line break ends the text.
  /// `LoadAll` never returns from some inputs.
  void require_one_whole_document(const std::string& text) {
    constexpr int most_documents = 100;
    std::istringstream stream{text.substr(0, text.find_last_not_of(" \t\r\n") + 1)};
    YAML::Parser parser{stream};
    parser.HandleNextDocument(values_);
    values_.first.reset();
    for (int count = 1; parser.HandleNextDocument(values_); ++count) {
      if (!values_.first && count < most_documents) continue;
      refuse(values_.first.value_or(values_.last),
             "a second document begins. Indent the lines alike, or give it a file of its own");
    }
  }

  void apply(const YAML::Node& section, const std::string& prefix) {
    for (const auto& entry : section) {
      const YAML::Mark mark = entry.first.Mark();
      const std::string name = prefix + with_underscores(entry.first.Scalar());
      const auto is_within = [start = name + '.'](const Setting& setting) { return setting.name.starts_with(start); };
      if (entry.first.Scalar() == "<<")
        refuse(mark, "merge keys are not read. Put what is shared in an earlier --config");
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
  ValuePlaces values_;
  std::set<std::string> seen_;
};

}  // namespace fulmen::detail::config

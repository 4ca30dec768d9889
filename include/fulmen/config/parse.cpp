#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <utility>
#include <vector>

#include <fulmen/base/text.hpp>
#include <fulmen/config/parse.hpp>
#include <fulmen/config/yaml_file.hpp>
#include <fulmen/tensor/state_text.hpp>

namespace fulmen::detail::config {

namespace {

/// A program's arguments, sorted by what they ask for.
struct CommandLine {
  std::vector<std::filesystem::path> files;
  std::vector<std::pair<const Setting*, std::string>> flags;
  bool wants_help = false;
  bool wants_config = false;
};

CommandLine read_command_line(std::span<const char* const> words, const Settings& settings) {
  CommandLine line;
  const auto is_help = [](std::string_view word) { return word == "--help" || word == "-h"; };
  line.wants_help = std::ranges::any_of(words, is_help);
  for (std::size_t i = 0; i < words.size() && !line.wants_help; ++i) {
    const std::string_view word = words[i];
    if (!word.starts_with("--"))
      misconfigured("[parse_config] '{}' belongs to no flag. Write --name value, or --config FILE.", word);
    const std::size_t equals = word.find('=');
    const std::string name = with_underscores(std::string{word.substr(0, equals).substr(2)});
    if (name == "print_config") {
      line.wants_config = true;
      continue;
    }
    const Setting* setting = name == "config" ? nullptr : &find_setting(settings, name, "flags");
    std::string value = "true";
    if (equals != std::string_view::npos) {
      value = word.substr(equals + 1);
    } else if (i + 1 < words.size() && !std::string_view{words[i + 1]}.starts_with("--")) {
      value = words[++i];
    } else if (setting == nullptr || !setting->is_switch) {
      misconfigured("[parse_config] {} needs a value: {}.", word, setting != nullptr ? setting->kind : "a YAML file");
    }
    if (setting == nullptr) {
      line.files.emplace_back(value);
    } else {
      line.flags.emplace_back(setting, value);
    }
  }
  return line;
}

/// Text is taken as it is. Only a list is YAML, and its brackets may be left out.
void apply_flag(const Setting& setting, const std::string& text) try {
  if (setting.is_optional && text == "null") {
    assign(setting, YAML::Node{YAML::NodeType::Null}, "flags");
  } else if (setting.is_list) {  // within a mapping, yaml-cpp refuses whatever follows the list
    const YAML::Node entry =
        YAML::Load(fmt::format(fmt::runtime(text.starts_with('[') ? "list: {}" : "list: [{}]"), text));
    assign(setting, entry.size() == 1 ? entry["list"] : YAML::Node{text}, "flags");
  } else {
    assign(setting, YAML::Node{text}, "flags");
  }
} catch (const YAML::Exception&) {
  assign(setting, YAML::Node{text}, "flags");
}

std::string help_text(std::string_view program, const Settings& settings) {
  std::string text = fmt::format(
      "usage: {} [--config FILE]... [--NAME VALUE]... [--print-config] [--help]\n\n"
      "YAML files are read in their order, then the flags. Each setting is shown with its default.\n\n",
      printable(program));
  for (const Setting& setting : settings)
    text +=
        fmt::format("  {:<48} {}\n", fmt::format("--{} {}", setting.name, yaml_value(setting.initial)), setting.kind);
  return text;
}

}  // namespace

std::string config_text(const State& section, std::size_t indent) {
  std::string text;
  for (const auto& [name, value] : section.dict()) {
    text += fmt::format("{:{}}{}:", "", indent, name);
    text += value.is<State::Dict>() ? '\n' + config_text(value, indent + 2) : ' ' + yaml_value(value) + '\n';
  }
  return text;
}

void apply_arguments(std::span<const char* const> words, const Settings& settings,
                     const std::function<State()>& result) {
  for (const Setting& setting : settings) {
    if (setting.name == "config" || setting.name == "help" || setting.name == "print_config")
      misconfigured("[parse_config] the flag for the member '{}' is taken. Rename it.", setting.name);
  }
  const CommandLine line = read_command_line(words.subspan(words.empty() ? 0 : 1), settings);
  Assignments assignments{settings};
  for (const auto& file : line.files) YamlFile{file, settings, assignments}.apply();
  for (const auto& [setting, text] : line.flags) {
    assignments.forget(*setting);
    apply_flag(*setting, text);
  }
  assignments.finish();
  if (line.wants_help || line.wants_config) {
    fmt::print("{}", line.wants_help ? help_text(words.front(), settings) : config_text(result()));
    std::exit(EXIT_SUCCESS);  // NOLINT(concurrency-mt-unsafe): a program's first call
  }
}

}  // namespace fulmen::detail::config

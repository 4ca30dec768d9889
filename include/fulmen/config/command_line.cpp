#include <algorithm>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/config/command_line.hpp>
#include <fulmen/tensor/state_text.hpp>

namespace fulmen::detail::config {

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

std::string config_text(const State& section, std::size_t indent) {
  std::string text;
  for (const auto& [name, value] : section.dict()) {
    text += fmt::format("{:{}}{}:", "", indent, name);
    text += value.is<State::Dict>() ? '\n' + config_text(value, indent + 2) : ' ' + yaml_value(value) + '\n';
  }
  return text;
}

}  // namespace fulmen::detail::config

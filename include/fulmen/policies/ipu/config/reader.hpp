#pragma once

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <ios>
#include <string>
#include <string_view>
#include <system_error>

#include <fulmen/base/errors.hpp>
#include <fulmen/policies/ipu/config/arguments.hpp>
#include <fulmen/policies/ipu/config/parser.hpp>
#include <fulmen/policies/ipu/config/setters.hpp>
#include <fulmen/policies/ipu/options.hpp>
#include <fulmen/policies/ipu/settings.hpp>

namespace fulmen::detail::ipu {

/// The most that a config file may hold.
inline constexpr std::size_t max_config_bytes = std::size_t{64} << 10U;

/// The file's bytes, up to one more than a config may have.
inline std::string read_config(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) throw IoError{path, "this is a folder, not a config file"};
  std::ifstream file{path, std::ios::binary};
  if (!file) throw IoError{path, std::generic_category().message(errno)};
  std::string text(max_config_bytes + 1, '\0');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (file.bad()) throw IoError{path, std::generic_category().message(errno)};
  text.resize(static_cast<std::size_t>(file.gcount()));
  return text;
}

/// A setter's name without what people get wrong: its group, "set", capitals and underscores.
inline std::string essence(std::string_view name) {
  std::string result;
  for (const char c : name.substr(name.rfind('.') + 1)) {
    if (c != '_') result += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  return result.starts_with("set") ? result.substr(3) : result;
}

inline void apply_call(Options& options, const std::string& name, const Link& call) {
  const auto& table = setters();
  if (const auto found = std::ranges::find(table, name, &Setter::name); found != table.end()) {
    found->apply(options, Arguments{call, found->parameters});
    return;
  }
  for (const auto& setter : table) {
    if (essence(setter.name) == essence(name)) misconfigured("there is no setter {}. Write {}.", name, setter.name);
  }
  for (const auto& [refused, reason] : refused_setters) {
    if (refused == name) misconfigured("{} is not supported: {}. Remove the line.", name, reason);
  }
  misconfigured("fulmen knows no setter {}.", name);
}

/// `device_iterations = 6` is the setter whose first parameter bears that key's name.
inline void apply_assignment(Options& options, std::string_view group, const std::string& key, const Argument& value) {
  for (const auto& setter : setters()) {
    const bool in_group = setter.name.substr(0, setter.name.find('.') + 1) == group;
    if (in_group && is_poptorch_key(key) && setter.parameters.size() == 1 && setter.parameters[0] == key) {
      setter.apply(options, Arguments{Link{key, true, {value}}, setter.parameters});
      return;
    }
  }
  misconfigured("{}{} cannot be assigned. Call a setter, as in deviceIterations(4).", group, key);
}

inline void apply_statement(Options& options, const Statement& statement) {
  std::string group;  // a group's setters return the group, so a chain stays in it
  for (const Link& link : statement.chain) {
    if (link.called) {
      apply_call(options, group + link.name, link);
    } else if (&link != &statement.chain.back()) {
      group += link.name + '.';
    } else if (statement.assigned) {
      apply_assignment(options, group, link.name, *statement.assigned);
    } else {
      misconfigured("{} must be a call, as in deviceIterations(4).", link.name);
    }
  }
}

/// Applies a config file's lines in order, up to the first bad one.
inline void apply_config(Options& options, std::string_view text, std::string_view source) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw ConfigFileError{source, 1, "the file is UTF-16. Save it as UTF-8.", "its first two bytes"};
  }
  std::int64_t number = 1;
  for (std::size_t start = 0; start < text.size(); ++number) {
    const std::size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    const std::string_view line = text.substr(start, end - start);
    start = std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size());
    try {
      if (start > max_config_bytes) misconfigured("a config file may hold at most {} bytes.", max_config_bytes);
      apply_statement(options, Parser{line}.statement());
    } catch (const MisconfigurationError& error) {
      throw ConfigFileError{source, number, error.what(), line};
    }
  }
}

/// Applies `POPTORCH_DEFAULT_OPTIONS`: a JSON object from setters' names to an argument or a list of arguments.
inline void apply_json(Options& options, std::string_view text) try {
  using Ordered = nlohmann::ordered_json;  // some setters depend on earlier ones
  const auto shallow = [](int depth, Ordered::parse_event_t /*event*/, Ordered& /*parsed*/) {
    if (depth > max_nesting) misconfigured("brackets may nest only {} deep.", max_nesting);
    return true;
  };
  const auto calls = Ordered::parse(text, shallow, /*allow_exceptions=*/false);
  if (!calls.is_object()) misconfigured(R"(it must hold a JSON object such as {{"deviceIterations": 4}}.)");
  for (const auto& [name, value] : calls.get_ref<const Ordered::object_t&>()) {
    Link call{name, true, {}};
    for (const auto& argument : value.is_array() ? value : Ordered::array({value})) {
      call.arguments.push_back({{}, Json::parse(argument.dump()), {}});
    }
    apply_call(options, name, call);
  }
} catch (const MisconfigurationError& error) {
  misconfigured("POPTORCH_DEFAULT_OPTIONS: {}", error.what());
}

}  // namespace fulmen::detail::ipu

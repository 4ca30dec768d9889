#include <algorithm>
#include <numeric>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/passwords.hpp>
#include <fulmen/config/settings.hpp>

namespace fulmen::detail::config {

State recorded(const State& value) {
  if (value.is<State::List>()) {
    State::List elements;
    for (const State& element : value.list()) elements.push_back(recorded(element));
    return elements;
  }
  if (!value.is<std::string>()) return value;
  std::string text;
  for (const char letter : without_passwords(value.as<std::string>())) {
    if (letter == '{' && text.ends_with('$')) text.insert(text.size() - 1, 1, '\\');
    text += letter;
  }
  return text;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i)
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)}));
  }
  return row.back();
}

std::string with_underscores(std::string name) {
  std::ranges::replace(name, '-', '_');
  return name;
}

const Setting& find_setting(const Settings& settings, const std::string& name, std::string_view where) {
  const auto found = std::ranges::find(settings, name, &Setting::name);
  if (found != settings.end()) return *found;
  const std::string given = without_passwords(name).substr(0, 100);
  const auto last_part = [](std::string_view whole) { return whole.substr(whole.rfind('.') + 1); };
  const auto distance = [&](std::string_view known) {  // the right name in the wrong section is near too
    return std::min(2 * edit_distance(given, known), (2 * edit_distance(last_part(given), last_part(known))) + 1);
  };
  std::vector<std::string_view> names;  // those of sections too
  for (const Setting& setting : settings) {
    for (std::string_view known = setting.name; !known.empty(); known = known.substr(0, known.rfind('.') + 1)) {
      if (known.ends_with('.')) known.remove_suffix(1);
      if (known != given) names.push_back(known);
    }
  }
  misconfigured("[parse_config] {}: there is no setting '{}'. Did you mean '{}'? --help lists all.", where, given,
                std::ranges::min(names, {}, distance));
}

void assign(const Setting& setting, const YAML::Node& value, std::string_view where, const Expand& expand) {
  if (setting.assign(value, expand)) return;
  std::string got = value.IsScalar() ? fmt::format("'{:.60}'", without_passwords(value.Scalar())) : "nothing";
  if (value.IsScalar() && setting.is_secret) got = "other text";
  if (value.IsMap()) got = "a section";
  if (value.IsSequence())
    got = setting.is_list ? fmt::format("a list with something else in it, or over {} values", max_values) : "a list";
  misconfigured("[parse_config] {}: {} must be {}, got {}.", where, setting.name, setting.kind, got);
}

}  // namespace fulmen::detail::config

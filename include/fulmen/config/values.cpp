#include <fulmen/base/passwords.hpp>
#include <fulmen/config/values.hpp>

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

}  // namespace fulmen::detail::config

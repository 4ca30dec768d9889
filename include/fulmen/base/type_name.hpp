#pragma once

#include <string>
#include <string_view>

namespace fulmen::detail {

/// A type's name as the compiler spells it, less the anonymous namespace. It is for display only.
template <class T>
constexpr std::string_view type_name() {
  std::string_view name = __PRETTY_FUNCTION__;
  name.remove_prefix(name.find("T = ") + 4);
  name = name.substr(0, name.find(';') < name.size() ? name.find(';') : name.rfind(']'));
  for (const std::string_view prefix : {"(anonymous namespace)::", "{anonymous}::", "fulmen::"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return name;
}

/// A type's name without its scopes and template arguments, which is the part that all compilers spell alike.
inline std::string bare_name(std::string_view name) {
  std::string bare;
  int depth = 0;
  for (const char letter : name) {
    if (letter == '<' || letter == '(') ++depth;
    if (depth == 0 && letter == ':') bare.clear();
    if (depth == 0 && letter != ':') bare += letter;
    if (letter == '>' || letter == ')') --depth;
  }
  return bare;
}

}  // namespace fulmen::detail

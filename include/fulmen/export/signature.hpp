#pragma once

#include <span>
#include <string>

#include <fulmen/graph/backends/c/program.hpp>

namespace fulmen::detail::graph::c {

/// The arrays that an exported function takes, and what its header says of them.
class Ports {
 public:
  std::string parameters;  ///< Each begins with a comma.

  void add(const std::string& name, const View& view, bool is_input) {
    if (!is_variable_name(name) || is_among(name, " weights work "))
      refuse(
          "'{}' cannot name a parameter in C. Use letters, digits and underscores, begin with a small letter, and "
          "avoid C's own words, `work` and `weights`",
          printable(name));
    const std::string_view type = type_of(view.type).stored;
    parameters += fmt::format(", {}{}* {}", is_input ? "const " : "", type, name);
    sizes_ += fmt::format("{}\n  /* {} {} */\n  $_{}_size = {}", sizes_.empty() ? "" : ",",
                          view.type == c10::kBool ? "0 or 1" : type, view.sizes.values(), name, view.numel().value());
  }

  [[nodiscard]] std::string sizes() const {
    return sizes_.empty()
               ? ""
               : fmt::format("/* The elements of each array. All are dense and row-major. */\nenum {{{}\n}};\n\n",
                             sizes_);
  }

 private:
  std::string sizes_;
};

/// Statements that keep compilers quiet about parameters that nothing reads.
inline std::string unused_among(std::span<const CallerArray> inputs) {
  std::string text;
  for (const CallerArray& input : inputs) text += input.is_used ? "" : fmt::format("  (void){};\n", input.name);
  return text;
}

}  // namespace fulmen::detail::graph::c

#pragma once

// Spelling things in C. In all code of this folder, `$` stands for the model's name.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <c10/util/FunctionRef.h>
#include <fmt/ranges.h>

#include <fulmen/graph/ir/refusal.hpp>
#include <fulmen/graph/ir/view.hpp>

namespace fulmen::detail::graph::c {

/// An element type in C. `plural` names its array in the scratch memory.
struct Type {
  c10::ScalarType scalar;
  std::string_view stored;
  std::string_view computed;
  std::string_view plural;
  std::string_view lowest, highest;
};

inline constexpr auto types = std::to_array<Type>({
    {c10::kDouble, "double", "double", "doubles", "-(double)INFINITY", "(double)INFINITY"},
    {c10::kLong, "int64_t", "int64_t", "longs", "INT64_MIN", "INT64_MAX"},
    {c10::kFloat, "float", "float", "floats", "-INFINITY", "INFINITY"},
    {c10::kInt, "int32_t", "int32_t", "ints", "INT32_MIN", "INT32_MAX"},
    {c10::kByte, "uint8_t", "int", "bytes", "0", "255"},
    {c10::kBool, "uint8_t", "int", "truths", "0", "1"},
});

inline const Type& type_of(c10::ScalarType scalar) {
  const auto* const found = std::ranges::find(types, scalar, &Type::scalar);
  if (found == types.end()) refuse("it uses {}, which C lacks. Export in float32 or float64", c10::toString(scalar));
  return *found;
}

/// A number as a C literal, with the fewest digits that give the same number again.
inline std::string literal(const c10::Scalar& number, c10::ScalarType type) {
  if (!c10::isFloatingType(type))
    return number.toLong() == std::numeric_limits<Index>::min() ? "INT64_MIN" : fmt::to_string(number.toLong());
  const double value = type == c10::kFloat ? static_cast<float>(number.toDouble()) : number.toDouble();
  if (std::isnan(value)) return type == c10::kFloat ? "NAN" : "(double)NAN";
  if (std::isinf(value)) return std::string{value < 0 ? type_of(type).lowest : type_of(type).highest};
  std::string text = type == c10::kFloat ? fmt::to_string(static_cast<float>(value)) : fmt::to_string(value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return type == c10::kFloat ? text + 'f' : text;
}

/// A function of <math.h>.
inline std::string math_call(std::string_view name, c10::ScalarType type, std::string_view arguments) {
  return fmt::format("{}{}({})", name, type == c10::kFloat ? "f" : "", arguments);
}

inline bool is_identifier_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9') ||
         letter == '_';
}

/// A user's text, with escapes for whatever could end a comment or a line.
inline std::string for_comment(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    const bool stays =
        is_identifier_letter(letter) || std::string_view{" .,-:()[]"}.find(letter) != std::string_view::npos;
    safe += stays ? std::string{letter} : fmt::format("%{:02X}", static_cast<unsigned char>(letter));
  }
  return safe;
}

/// `words` has a space before and after each word.
inline bool is_among(std::string_view word, std::string_view words) {
  return words.find(fmt::format(" {} ", word)) != std::string_view::npos;
}

/// Whether it is a name that neither C nor C++ keeps for itself.
inline bool is_identifier(std::string_view name) {
  constexpr std::string_view keywords =
      " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield"
      " compl concept const const_cast consteval constexpr constinit continue decltype default delete do double"
      " dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable"
      " namespace new noexcept not not_eq nullptr operator or or_eq private protected public register"
      " reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch"
      " template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void"
      " volatile while xor xor_eq ";
  return !name.empty() && name[0] >= 'A' && name[0] != '_' && std::ranges::all_of(name, is_identifier_letter) &&
         name.find("__") == std::string_view::npos && !is_among(name, keywords);
}

/// Whether an identifier also avoids the macros and types of the standard headers, and so needs no prefix.
inline bool is_variable_name(std::string_view name) {
  return is_identifier(name) && name[0] >= 'a' && !name.ends_with("_t") &&
         !is_among(name, " complex errno i386 linux math_errhandling memcpy memset stderr stdin stdout unix ");
}

/// A sum of multiples of loop variables, as an index.
struct Linear {
  std::vector<std::pair<std::string, Index>> terms{};
  Index constant = 0;

  void add(const Linear& other, Index times) {
    for (const auto& [variable, factor] : other.terms) {
      if (times != 0) terms.emplace_back(variable, factor * times);
    }
    constant += other.constant * times;
  }

  [[nodiscard]] std::string text() const {
    std::string sum;
    const auto append = [&](bool is_negative, const std::string& term) {
      if (!sum.empty()) sum += is_negative ? " - " : " + ";
      sum += (sum.empty() && is_negative ? "-" : "") + term;
    };
    for (const auto& [variable, factor] : terms)
      append(factor < 0, std::abs(factor) == 1 ? variable : fmt::format("{} * {}", std::abs(factor), variable));
    if (constant != 0 || terms.empty()) append(constant < 0, fmt::to_string(std::abs(constant)));
    return sum;
  }
};

/// Indented lines.
class Code {
 public:
  std::string text;

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text.append(2 * depth_, ' ').append(fmt::format(format, std::forward<Args>(args)...)) += '\n';
  }

  void block(std::string_view head, c10::function_ref<void()> body) {
    line("{}{}{{", head, head.empty() ? "" : " ");
    ++depth_;
    body();
    --depth_;
    line("}}");
  }

  /// `body` gets the loop's variable. If there is only one turn, it gets its value, in a block of its own.
  void loop(Index first, Index end, Index step, c10::function_ref<void(const Linear&)> body) {
    if (first + step >= end) return block("", [&] { body({.constant = first}); });  // NOLINT(*-void-value)
    const std::string name = loops_ < 6 ? std::string{"ijklmn"[loops_]} : fmt::format("i{}", loops_);
    ++loops_;
    block(fmt::format("for (long {0} = {1}; {0} < {2}; {3})", name, first, end,
                      step == 1 ? "++" + name : fmt::format("{} += {}", name, step)),
          [&] { body({{{name, 1}}}); });
    --loops_;
  }

 private:
  std::size_t depth_ = 1;
  std::size_t loops_ = 0;
};

}  // namespace fulmen::detail::graph::c

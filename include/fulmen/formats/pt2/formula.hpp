#pragma once

// Python's arithmetic on sizes, in the two ways that a file spells it: SymPy's `Mul(Integer(2), Symbol('s0'))` for the
// sizes of inputs, and `L['x'].size()[2] % 4 == 0` for what the graph assumes of them. It is parsed, never run.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fulmen/formats/limits.hpp>
#include <fulmen/formats/pt2/numbers.hpp>

namespace fulmen::detail::pt2 {

class Formula {
 public:
  /// A symbol, or one size of an input.
  struct Variable {
    std::string name;
    std::optional<std::size_t> dim{};
  };

  std::vector<Variable> variables;

  /// Empty if the text has any other syntax.
  static std::optional<Formula> parsed(std::string_view text) {
    Formula formula;
    formula.rest_ = text;
    const bool is_whole = formula.read(0, 0) && formula.rest_.empty();
    formula.rest_ = {};
    return is_whole ? std::optional{std::move(formula)} : std::nullopt;
  }

  /// `values` has one for each of the variables.
  [[nodiscard]] double operator()(const std::vector<std::int64_t>& values) const {
    std::vector<c10::IValue> stack;
    for (const auto& [operation, number, is_variable] : steps_) {
      if (operation == nullptr) {
        stack.emplace_back(static_cast<double>(is_variable ? values[static_cast<std::size_t>(number)] : number));
        continue;
      }
      c10::IValue result = operation->apply(Numbers{stack}.last(operation->operands));
      stack.resize(stack.size() - operation->operands);
      stack.push_back(std::move(result));
    }
    return real_in(stack.back());
  }

 private:
  struct Step {
    const NumberOperation* operation = nullptr;
    std::int64_t number = 0;
    bool is_variable = false;
  };
  struct Sign {
    std::string_view text, operation;
    int level = 0;
  };

  bool skip(std::string_view text) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  std::string until(char end) {
    const std::string_view text = rest_.substr(0, rest_.find(end));
    rest_.remove_prefix(text.size());
    return std::string{text};
  }

  std::optional<std::int64_t> integer() {
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    return error == std::errc{} ? std::optional{number} : std::nullopt;
  }

  bool add(std::string_view operation) { return steps_.push_back({&number_operations().at(operation)}), true; }
  bool add(Variable variable) {
    steps_.push_back({nullptr, std::ssize(variables), true});
    return variables.push_back(std::move(variable)), true;
  }

  // NOLINTBEGIN(misc-no-recursion): `depth` limits it
  bool read_operand(int depth) {
    static constexpr Sign functions[] = {
        {"Add(", "_operator.add"}, {"Mul(", "_operator.mul"}, {"max(", "torch.sym_max"}, {"min(", "torch.sym_min"}};
    if (skip("(") || skip("Integer(")) return read(0, depth + 1) && skip(")");
    if (skip("not ")) return read(2, depth + 1) && add("torch.sym_not");
    if (skip("Symbol('")) return add(Variable{until('\'')}) && !until(')').empty() && skip(")");
    if (skip("L['")) {
      const std::string name = until('\'');
      const std::optional<std::int64_t> dim = skip("'].size()[") ? integer() : std::nullopt;
      return dim && skip("]") && add(Variable{name, static_cast<std::size_t>(*dim)});
    }
    for (const Sign& function : functions) {
      if (!skip(function.text)) continue;
      bool is_sound = read(0, depth + 1);
      while (is_sound && skip(",")) is_sound = read(0, depth + 1) && add(function.operation);
      return is_sound && skip(")");
    }
    const std::optional<std::int64_t> number = integer();
    if (number) steps_.push_back({nullptr, *number});
    return number.has_value();
  }

  /// Signs of a higher level bind more tightly.
  bool read(int level, int depth) {
    static constexpr Sign signs[] = {
        {"or ", "_operator.or_", 0},   {"and ", "_operator.and_", 1}, {"==", "_operator.eq", 2},
        {"!=", "_operator.ne", 2},     {"<=", "_operator.le", 2},     {">=", "_operator.ge", 2},
        {"<", "_operator.lt", 2},      {">", "_operator.gt", 2},      {"+", "_operator.add", 3},
        {"-", "_operator.sub", 3},     {"*", "_operator.mul", 4},     {"//", "_operator.floordiv", 4},
        {"/", "_operator.truediv", 4}, {"%", "_operator.mod", 4}};
    if (depth > max_nesting || !read_operand(depth)) return false;
    while (true) {
      const auto* const sign =
          std::ranges::find_if(signs, [&](const Sign& each) { return each.level >= level && skip(each.text); });
      if (sign == std::end(signs)) return true;
      if (!read(sign->level + 1, depth + 1)) return false;
      add(sign->operation);
    }
  }
  // NOLINTEND(misc-no-recursion)

  std::string_view rest_;
  std::vector<Step> steps_;  // operands come before their operation
};

}  // namespace fulmen::detail::pt2

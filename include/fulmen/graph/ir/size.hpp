#pragma once

// A size that may differ from step to step. It is a polynomial in symbols, such as `64*s0`, and each symbol has a value
// in the present step. Comparing two sizes answers for the present step, and leaves a *guard*: a condition that a later
// step must meet before it may use whatever was built on that answer.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include <fulmen/graph/ir/index.hpp>

namespace fulmen::detail::graph {

class Symbols;
struct Polynomial;

/// Lets a back end compute a `Size` in its own graph. Each function returns the number of a value there.
struct Arithmetic {
  std::function<std::size_t(Index)> constant;
  std::function<std::size_t(std::size_t)> symbol;
  std::function<std::size_t(std::size_t, std::size_t)> sum, product, quotient;
};

class Size {
 public:
  Size(Index constant = 0) : constant_{constant} {}  // NOLINT(*-explicit-*): numbers and sizes mix in formulas

  [[nodiscard]] bool is_constant() const { return !polynomial_; }
  /// The value in the present step. It leaves no guard, so a recording must not depend on it for being right.
  [[nodiscard]] Index value() const { return polynomial_ ? evaluate() : constant_; }
  /// The present value, with a guard that it stays so.
  [[nodiscard]] Index pinned() const;
  [[nodiscard]] std::string text() const;
  /// Whether the two are equal in every step. It leaves no guard.
  [[nodiscard]] bool is_same(const Size& other) const;

  [[nodiscard]] std::size_t computed_in(const Arithmetic& arithmetic) const;

  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  /// Rounds down.
  friend Size operator/(const Size& a, const Size& b);
  /// A divisor of both in every step: the greatest, unless one is a sum.
  friend Size common_divisor(const Size& a, const Size& b);

  friend bool operator==(const Size& a, const Size& b) {
    return a.is_constant() && b.is_constant() ? a.constant_ == b.constant_ : are_equal(a, b);
  }
  friend bool operator<(const Size& a, const Size& b) {
    return a.is_constant() && b.is_constant() ? a.constant_ < b.constant_ : is_less(a, b);
  }

 private:
  friend Symbols;
  friend Polynomial;

  [[nodiscard]] Index evaluate() const;
  static bool are_equal(const Size& a, const Size& b);
  static bool is_less(const Size& a, const Size& b);

  Index constant_;
  std::shared_ptr<const Polynomial> polynomial_;
};

Size operator-(const Size& a, const Size& b);
Size operator%(const Size& a, const Size& b);
inline bool operator>(const Size& a, const Size& b) { return b < a; }
inline bool operator<=(const Size& a, const Size& b) { return !(b < a); }
inline bool operator>=(const Size& a, const Size& b) { return !(a < b); }
inline std::string format_as(const Size& size) { return size.text(); }

/// A condition on the symbols.
struct Guard {
  enum class Test : std::uint8_t { is_zero, is_negative };

  Size size;
  Test test;
  bool answer;

  [[nodiscard]] bool holds() const { return (test == Test::is_zero ? size.value() == 0 : size.value() < 0) == answer; }
};

using Guards = std::vector<Guard>;

bool all_hold(std::span<const Guard> guards);

/// The symbols of an engine. A step binds them in order, as its calls bring sizes that have been seen to vary.
class Symbols {
 public:
  /// Sizes of 0 and 1 change how tensors broadcast, so they are never symbols.
  static constexpr bool may_stand_for(Index value) { return value >= 2 && value < Index{1} << 40U; }

  [[nodiscard]] Size symbol(std::size_t number);

  void bind(std::size_t number, Index value) {
    if (values_.size() <= number) values_.resize(number + 1);
    version_ += values_[number] != value ? 1 : 0;
    values_[number] = value;
  }
  [[nodiscard]] std::span<const Index> values() const { return values_; }
  /// Changes whenever a symbol's value does.
  [[nodiscard]] std::uint64_t version() const { return version_; }

  /// The guards that have come up since the last call. If they `stay_known`, they will not be listed again.
  Guards take_guards(bool stay_known);
  void forget_guards();

 private:
  friend Polynomial;

  std::vector<Index> values_;
  std::uint64_t version_ = 1;
  Guards guards_;
  std::unordered_set<std::string> known_guards_;
};

}  // namespace fulmen::detail::graph

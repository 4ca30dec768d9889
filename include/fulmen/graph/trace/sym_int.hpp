#pragma once

// LibTorch's composite operations and autograd's formulas compute with `c10::SymInt`. Backed by a `Size`, it tells the
// engine what they derive from a size, and each of their branches leaves a guard.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <c10/core/SymInt.h>
#include <c10/core/SymNodeImpl.h>

#include <fulmen/graph/ir/invocation.hpp>

namespace fulmen::detail::graph {

/// The answer to a comparison, which has left its guard already.
class DecidedBool : public c10::SymNodeImpl {
 public:
  explicit DecidedBool(bool value) : value_{value} {}

  static c10::SymNode of(bool value) { return c10::make_intrusive<DecidedBool>(value); }

  bool is_int() override { return false; }
  bool is_bool() override { return true; }
  bool is_float() override { return false; }
  bool has_hint() override { return true; }
  bool bool_() override { return value_; }
  bool guard_bool(const char* /*file*/, std::int64_t /*line*/) override { return value_; }
  std::optional<bool> constant_bool() override { return value_; }
  std::string str() override { return value_ ? "true" : "false"; }
  c10::SymNode wrap_bool(bool value) override { return of(value); }
  c10::SymNode sym_and(const c10::SymNode& other) override { return of(value_ && other->bool_()); }
  c10::SymNode sym_or(const c10::SymNode& other) override { return of(value_ || other->bool_()); }
  c10::SymNode sym_not() override { return of(!value_); }

 private:
  bool value_;
};

/// A size as a real number, or one divided by another, as in the gradient of a variance. Anything further would round,
/// and so throws.
class RatioNode : public c10::SymNodeImpl {
 public:
  explicit RatioNode(Size dividend, Size divisor = 1) : dividend{std::move(dividend)}, divisor{std::move(divisor)} {}

  Size dividend, divisor;

  static c10::SymNode of(Size dividend, Size divisor = 1) {
    return c10::make_intrusive<RatioNode>(std::move(dividend), std::move(divisor));
  }
  static const RatioNode& in(const c10::SymNode& node) { return dynamic_cast<const RatioNode&>(*node); }

  bool is_int() override { return false; }
  bool is_bool() override { return false; }
  bool is_float() override { return true; }
  bool has_hint() override { return true; }
  double guard_float(const char* /*file*/, std::int64_t /*line*/) override {
    return static_cast<double>(dividend.pinned()) / static_cast<double>(divisor.pinned());
  }
  std::string str() override { return dividend.text() + '/' + divisor.text(); }
  c10::SymNode wrap_float(double value) override {
    TORCH_CHECK(std::abs(value) < 0x1p40 && std::trunc(value) == value, "a size meets a fraction");
    return of(static_cast<Index>(value));
  }

  c10::SymNode add(const c10::SymNode& other) override { return of(whole() + in(other).whole()); }
  c10::SymNode sub(const c10::SymNode& other) override { return of(whole() - in(other).whole()); }
  c10::SymNode truediv(const c10::SymNode& other) override { return of(whole(), in(other).whole()); }
  c10::SymNode eq(const c10::SymNode& other) override { return DecidedBool::of(whole() == in(other).whole()); }
  c10::SymNode lt(const c10::SymNode& other) override { return DecidedBool::of(whole() < in(other).whole()); }
  c10::SymNode le(const c10::SymNode& other) override { return DecidedBool::of(whole() <= in(other).whole()); }

 private:
  [[nodiscard]] const Size& whole() const {
    TORCH_CHECK(divisor.is_same(1), "a size meets a fraction");
    return dividend;
  }
};

/// A `Size` as a `c10::SymInt`. An operation that it lacks throws, and the step is then traced again for its present
/// sizes alone.
class SizeNode : public c10::SymNodeImpl {
 public:
  explicit SizeNode(Size size) : size_{std::move(size)} {}

  static c10::SymNode of(Size size) { return c10::make_intrusive<SizeNode>(std::move(size)); }
  static Size in(c10::SymNodeImpl& node) {
    return typeid(node) == typeid(SizeNode) ? static_cast<SizeNode&>(node).size_
                                            : Size{node.guard_int(__FILE__, __LINE__)};
  }

  bool is_int() override { return true; }
  bool is_bool() override { return false; }
  bool is_float() override { return false; }
  bool has_hint() override { return true; }
  std::int64_t int_() override { return size_.pinned(); }
  std::int64_t guard_int(const char* /*file*/, std::int64_t /*line*/) override { return size_.pinned(); }
  std::optional<std::int64_t> maybe_as_int() override {
    return size_.is_constant() ? std::optional{size_.value()} : std::nullopt;
  }
  std::string str() override { return size_.text(); }
  c10::SymNode clone() override { return of(size_); }
  c10::SymNode wrap_int(std::int64_t value) override { return of(value); }
  c10::SymNode wrap_bool(bool value) override { return DecidedBool::of(value); }

  c10::SymNode sym_float() override { return RatioNode::of(size_); }
  c10::SymNode neg() override { return of(0 - size_); }
  c10::SymNode add(const c10::SymNode& other) override { return of(size_ + in(*other)); }
  c10::SymNode sub(const c10::SymNode& other) override { return of(size_ - in(*other)); }
  c10::SymNode mul(const c10::SymNode& other) override { return of(size_ * in(*other)); }
  c10::SymNode floordiv(const c10::SymNode& other) override { return of(size_ / divisor_in(other)); }
  c10::SymNode mod(const c10::SymNode& other) override { return of(size_ % divisor_in(other)); }
  c10::SymNode sym_min(const c10::SymNode& other) override { return of(std::min(size_, in(*other))); }
  c10::SymNode sym_max(const c10::SymNode& other) override { return of(std::max(size_, in(*other))); }
  c10::SymNode eq(const c10::SymNode& other) override { return DecidedBool::of(size_ == in(*other)); }
  c10::SymNode ne(const c10::SymNode& other) override { return DecidedBool::of(size_ != in(*other)); }
  c10::SymNode lt(const c10::SymNode& other) override { return DecidedBool::of(size_ < in(*other)); }
  c10::SymNode le(const c10::SymNode& other) override { return DecidedBool::of(size_ <= in(*other)); }
  c10::SymNode gt(const c10::SymNode& other) override { return DecidedBool::of(size_ > in(*other)); }
  c10::SymNode ge(const c10::SymNode& other) override { return DecidedBool::of(size_ >= in(*other)); }

 private:
  /// C++ rounds a negative quotient up, and a `Size` down.
  Size divisor_in(const c10::SymNode& other) const {
    TORCH_CHECK(size_ >= 0 && in(*other) > 0, "a negative size is divided");
    return in(*other);
  }

  Size size_;
};

inline c10::SymInt sym_int_of(const Size& size) {
  return size.is_constant() ? c10::SymInt{size.value()} : c10::SymInt{SizeNode::of(size)};
}

inline std::vector<c10::SymInt> sym_ints_of(c10::ArrayRef<Size> sizes) {
  std::vector<c10::SymInt> all;
  for (const Size& size : sizes) all.push_back(sym_int_of(size));
  return all;
}

/// An argument that has symbolic sizes, as `SymInt`s.
inline c10::IValue symbolic_value_of(const Argument& argument) {
  if (!argument.value.isList()) return sym_int_of(argument.sizes.front());
  return sym_ints_of(argument.sizes);
}

/// The reverse: moves the symbols of `given` into `argument`, and leaves `given` with the present step's integers.
inline void take_sizes(c10::IValue& given, Argument& argument) {
  if (given.isSymFloat()) {
    const c10::SymNode ratio = given.toSymFloat().toSymNodeImpl();
    argument = {.value = 0.0, .sizes = {RatioNode::in(ratio).dividend, RatioNode::in(ratio).divisor}};
    given = argument.value = argument.present_value();
    return;
  }
  const c10::ArrayRef<c10::IValue> items = items_of(given);
  if (std::ranges::none_of(items, &c10::IValue::isSymInt) && !given.isSymIntList()) return;
  for (const c10::IValue& item : items)
    argument.sizes.push_back(item.isSymInt() ? SizeNode::in(*item.toSymInt().toSymNode()) : Size{item.toInt()});
  given = argument.value = argument.sizes.empty() ? c10::List<std::int64_t>{} : argument.present_value();
  if (std::ranges::all_of(argument.sizes, &Size::is_constant)) argument.sizes.clear();
}

}  // namespace fulmen::detail::graph

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>
#include <utility>

#include <fmt/format.h>

#include <fulmen/graph/ir/size.hpp>

namespace fulmen::detail::graph {

// NOLINTBEGIN(misc-no-recursion): a quotient holds sizes

/// A sum of products, in one order, so that equal polynomials have the same text.
struct Polynomial {
  /// A symbol, or a quotient that does not come out even.
  struct Factor {
    std::string text;
    std::size_t symbol = none;
    Size dividend{}, divisor{};

    friend bool operator==(const Factor& a, const Factor& b) { return a.text == b.text; }
    friend auto operator<=>(const Factor& a, const Factor& b) { return a.text <=> b.text; }
  };
  struct Monomial {
    Index coefficient;
    std::vector<Factor> factors{};
  };
  using Sum = std::vector<Monomial>;

  Symbols* symbols;
  Sum monomials;
  std::string text{};

  static Index divide_down(Index a, Index b) { return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

  static Sum sum_of(const Size& size) { return size.polynomial_ ? size.polynomial_->monomials : Sum{{size.constant_}}; }
  static Symbols* symbols_of(const Size& a, const Size& b) { return (a.polynomial_ ? a : b).polynomial_->symbols; }

  static Size size_of(Symbols* symbols, Sum given) {
    std::ranges::sort(given, std::greater{}, &Monomial::factors);
    Polynomial made{symbols, {}};
    for (Monomial& each : given) {
      if (!made.monomials.empty() && made.monomials.back().factors == each.factors) {
        made.monomials.back().coefficient += each.coefficient;
      } else {
        made.monomials.push_back(std::move(each));
      }
    }
    std::erase_if(made.monomials, [](const Monomial& each) { return each.coefficient == 0; });
    if (made.monomials.empty()) return 0;
    if (made.monomials.front().factors.empty()) return made.monomials.front().coefficient;
    for (const Monomial& each : made.monomials) {
      if (!made.text.empty() && each.coefficient > 0) made.text += '+';
      bool needs_star = each.coefficient != 1 || each.factors.empty();
      if (needs_star) made.text += fmt::to_string(each.coefficient);
      for (const Factor& factor : each.factors) made.text += (std::exchange(needs_star, true) ? "*" : "") + factor.text;
    }
    Size size;
    size.polynomial_ = std::make_shared<const Polynomial>(std::move(made));
    return size;
  }

  static std::optional<Sum> divide_evenly(Sum sum, const Monomial& divisor) {
    for (Monomial& each : sum) {
      if (each.coefficient % divisor.coefficient != 0 || !std::ranges::includes(each.factors, divisor.factors))
        return std::nullopt;
      Monomial left{each.coefficient / divisor.coefficient};
      std::ranges::set_difference(each.factors, divisor.factors, std::back_inserter(left.factors));
      each = std::move(left);
    }
    return sum;
  }

  /// Whether it has one sign, and is never 0, for all values that symbols may have.
  [[nodiscard]] bool has_fixed_sign() const {
    const Index sign = monomials.front().coefficient > 0 ? 1 : -1;
    Index nearest_to_zero = 0;
    for (const Monomial& each : monomials) {
      if (!each.factors.empty() &&
          (each.coefficient * sign < 0 || std::ranges::count(each.factors, none, &Factor::symbol) > 0))
        return false;
      nearest_to_zero += each.coefficient * (Index{1} << each.factors.size());
    }
    return nearest_to_zero * sign > 0;
  }

  static std::string key_of(const Guard& guard) {
    return guard.size.text() + (guard.test == Guard::Test::is_zero ? "=0" : "<0");
  }

  /// Tests a size for the present step, and leaves a guard unless the answer can never differ.
  static bool answer(const Size& size, Guard::Test test) {
    const Guard guard{size, test, Guard{size, test, true}.holds()};
    if (!size.is_constant() && !size.polynomial_->has_fixed_sign()) {
      Symbols& symbols = *size.polynomial_->symbols;
      if (symbols.known_guards_.insert(key_of(guard)).second) symbols.guards_.push_back(guard);
    }
    return guard.answer;
  }
};

Index Size::evaluate() const {
  const Index* const values = polynomial_->symbols->values().data();
  Index sum = 0;
  for (const Polynomial::Monomial& each : polynomial_->monomials) {
    Index product = each.coefficient;
    for (const Polynomial::Factor& factor : each.factors) {
      // A divisor of 0 fails a guard, but that may be tested later.
      product *= factor.symbol != none
                     ? values[factor.symbol]
                     : Polynomial::divide_down(factor.dividend.value(), std::max<Index>(factor.divisor.value(), 1));
    }
    sum += product;
  }
  return sum;
}

std::size_t Size::computed_in(const Arithmetic& arithmetic) const {
  std::size_t sum = none;
  for (const Polynomial::Monomial& each : Polynomial::sum_of(*this)) {
    std::size_t product = each.coefficient != 1 || each.factors.empty() ? arithmetic.constant(each.coefficient) : none;
    for (const Polynomial::Factor& factor : each.factors) {
      std::size_t own =
          factor.symbol != none ? arithmetic.symbol(factor.symbol) : factor.dividend.computed_in(arithmetic);
      if (factor.symbol == none) own = arithmetic.quotient(own, factor.divisor.computed_in(arithmetic));
      product = product == none ? own : arithmetic.product(product, own);
    }
    sum = sum == none ? product : arithmetic.sum(sum, product);
  }
  return sum;
}

Index Size::pinned() const {
  static_cast<void>(*this == value());
  return value();
}

std::string Size::text() const { return polynomial_ ? polynomial_->text : fmt::to_string(constant_); }

bool Size::is_same(const Size& other) const {
  if (!polynomial_ || !other.polynomial_) return !polynomial_ && !other.polynomial_ && constant_ == other.constant_;
  return polynomial_->text == other.polynomial_->text;
}

bool Size::are_equal(const Size& a, const Size& b) {
  return a.is_same(b) || Polynomial::answer(a - b, Guard::Test::is_zero);
}

bool Size::is_less(const Size& a, const Size& b) {
  return !a.is_same(b) && Polynomial::answer(a - b, Guard::Test::is_negative);
}

Size operator+(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return a.constant_ + b.constant_;
  Polynomial::Sum sum = Polynomial::sum_of(a);
  std::ranges::move(Polynomial::sum_of(b), std::back_inserter(sum));
  return Polynomial::size_of(Polynomial::symbols_of(a, b), std::move(sum));
}

Size operator*(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return a.constant_ * b.constant_;
  if (a.is_same(1) || b.is_same(1)) return a.is_constant() ? b : a;
  Polynomial::Sum sum;
  for (const Polynomial::Monomial& left : Polynomial::sum_of(a)) {
    for (const Polynomial::Monomial& right : Polynomial::sum_of(b)) {
      sum.push_back({left.coefficient * right.coefficient});
      std::ranges::merge(left.factors, right.factors, std::back_inserter(sum.back().factors));
    }
  }
  return Polynomial::size_of(Polynomial::symbols_of(a, b), std::move(sum));
}

Size operator/(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return Polynomial::divide_down(a.constant_, b.constant_);
  if (a.is_same(b)) return 1;
  if (b < 0) return (0 - a) / (0 - b);
  Symbols* const symbols = Polynomial::symbols_of(a, b);
  const Polynomial::Sum divisor = Polynomial::sum_of(b);
  if (divisor.size() == 1) {
    if (auto quotient = Polynomial::divide_evenly(Polynomial::sum_of(a), divisor.front()))
      return Polynomial::size_of(symbols, *std::move(quotient));
  }
  // A product of sums, as of a slice's length and a width, is mostly divided by one of them.
  if (const Index times = a.value() / b.value(); a.is_same(b * times)) return times;
  return Polynomial::size_of(symbols, {{1, {{fmt::format("(({})/({}))", a.text(), b.text()), none, a, b}}}});
}

Size operator-(const Size& a, const Size& b) { return a + (b * -1); }
Size operator%(const Size& a, const Size& b) { return a - (a / b * b); }

Size common_divisor(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return std::gcd(a.constant_, b.constant_);
  const Polynomial::Sum left = Polynomial::sum_of(a);
  const Polynomial::Sum right = Polynomial::sum_of(b);
  if (left.size() > 1 || right.size() > 1) return a.is_same(b) ? a : 1;
  Polynomial::Monomial common{std::gcd(left[0].coefficient, right[0].coefficient)};
  std::ranges::set_intersection(left[0].factors, right[0].factors, std::back_inserter(common.factors));
  return Polynomial::size_of(Polynomial::symbols_of(a, b), {common});
}

// NOLINTEND(misc-no-recursion)

bool all_hold(std::span<const Guard> guards) { return std::ranges::all_of(guards, &Guard::holds); }

Size Symbols::symbol(std::size_t number) {
  return Polynomial::size_of(this, {{1, {{fmt::format("s{}", number), number}}}});
}

Guards Symbols::take_guards(bool stay_known) {
  if (!stay_known) {
    for (const Guard& guard : guards_) known_guards_.erase(Polynomial::key_of(guard));
  }
  return std::exchange(guards_, {});
}

void Symbols::forget_guards() {
  guards_.clear();
  known_guards_.clear();
}

}  // namespace fulmen::detail::graph

#pragma once

// Operations on complex numbers, as arithmetic on their real and imaginary parts. A complex result is two terms.

#include <optional>

#include <fulmen/graph/ops/row.hpp>

namespace fulmen::detail::graph::ops {

/// The real (0) or the imaginary (1) numbers in the memory of a complex view.
inline View component_of(const View& view, Index component) {
  View part{view.value, c10::toRealValueType(view.type), view.sizes, view.strides, (view.offset * 2) + component};
  for (Size& stride : part.strides) stride = stride * 2;
  return part;
}

/// With a last dimension for the two parts.
inline View pairs_of(const View& view) {
  View pairs = component_of(view, 0).unsqueezed(view.dim());
  pairs.sizes.back() = 2;
  return pairs;
}

struct Complex {
  Term real;
  std::optional<Term> imaginary{};  ///< A real number has none, and so none is computed with.

  /// In the precision of the operation's result.
  static Complex of(Op op, NamedArguments::Name name) {
    const c10::ScalarType type = c10::toRealValueType(op.result().type);
    if (!op.is_tensor(name) && op.argument(name).value.isComplexDouble()) {
      const c10::complex<double> number = op.option(name).toComplexDouble();
      return {op.term(op.builder.number(number.real(), type)), op.term(op.builder.number(number.imag(), type))};
    }
    if (!op.is_tensor(name) || !c10::isComplexType(op.view(name).type)) return {op.as(name, type)};
    const View& view = op.view(name);
    const auto known = op.builder.complex_parts.find(view.value);
    const auto part = [&](Index component) {
      if (known == op.builder.complex_parts.end()) return op.term(component_of(view, component)).to(type);
      const View& own = component == 0 ? known->second.first : known->second.second;
      return op.term({own.value, own.type, view.sizes, view.strides, view.offset}).to(type);
    };
    return {part(0), view.is_conjugate ? part(1) * -1 : part(1)};
  }

  [[nodiscard]] Terms terms() const { return {real, imaginary ? *imaginary : real.number(0)}; }

  /// Applies a function that is linear over the real numbers.
  [[nodiscard]] Complex each(const auto& function) const {
    return {function(real), imaginary ? std::optional{function(*imaginary)} : std::nullopt};
  }

  [[nodiscard]] Term magnitude() const { return map(hypot, real, terms().back()); }
};

inline Complex operator+(const Complex& a, const Complex& b) {
  if (a.imaginary && b.imaginary) return {a.real + b.real, *a.imaginary + *b.imaginary};
  return {a.real + b.real, a.imaginary ? a.imaginary : b.imaginary};
}

inline Complex operator-(const Complex& z) {
  return z.each([](const Term& part) { return part * -1; });
}

inline Complex operator*(const Complex& a, const Complex& b) {
  if (!b.imaginary) return a.each([&](const Term& part) { return part * b.real; });
  if (!a.imaginary) return b.each([&](const Term& part) { return part * a.real; });
  return {(a.real * b.real) - (*a.imaginary * *b.imaginary),
          map(multiply_add, a.real, *b.imaginary, *a.imaginary * b.real)};
}

inline Complex complex_addend(Op op) {
  return op.is("alpha", 1) ? Complex::of(op, "other") : Complex::of(op, "other") * Complex::of(op, "alpha");
}

inline Terms complex_quotient(Op op) {
  const Complex divisor = Complex::of(op, "other");
  if (divisor.imaginary) return {};  // LibTorch takes care that it does not overflow
  return Complex::of(op, "self").each([&](const Term& part) { return part / divisor.real; }).terms();
}

inline Terms complex_sign(Op op) {
  const Complex z = Complex::of(op, "self");
  const Term size = z.magnitude();
  return z.each([&](const Term& part) { return where(map(equal, size, 0), 0, part / size); }).terms();
}

inline Terms complex_copy(Op op) {
  if (!c10::isComplexType(op.result().type)) return {};  // LibTorch warns of what is lost
  return Complex::of(op, op.has("src") ? "src" : "self").terms();
}

inline Terms complex_sum(Op op) {
  return Complex::of(op, "self").each([&](const Term& part) { return part.sum(op.dims(part.view)); }).terms();
}

/// The factors' parts lie interleaved, where a product's kernel would read them one by one.
inline Terms complex_matmul(Op op) {
  const auto dense = [](const Term& part) { return part.as(part.builder->contiguous(part.view)); };
  const Terms a = Complex::of(op, "self").each(dense).terms();
  const Terms b = Complex::of(op, "mat2").each(dense).terms();
  return {a[0].times(b[0]) - a[1].times(b[1]), a[0].times(b[1]) + a[1].times(b[0])};
}

template <int sign>
Layouts fft_sizes(Args args) {
  View x = args.view("self");
  Size& last = x.sizes[x.wrap(args.option("dim").toDimVector().back())];
  if (sign < 0) last = args.size("last_dim_size");
  if (sign > 0 && args.flag("onesided")) last = (last / 2) + 1;
  return shapes({x.sizes});
}

/// Only their sizes have rules. LibTorch computes them.
inline Rows fourier_transforms() {
  return {{"_fft_r2c", fft_sizes<1>}, {"_fft_c2r", fft_sizes<-1>}, {"_fft_c2c", like_self}};
}

/// These replace the rules of the same names wherever a tensor or a number is complex.
inline Rows complex_rules() {
  return {
      {"complex", nullptr, [](Op op) { return Terms{op.own("real"), op.own("imag")}; }},
      {"add", nullptr, [](Op op) { return (Complex::of(op, "self") + complex_addend(op)).terms(); }},
      {"sub", nullptr, [](Op op) { return (Complex::of(op, "self") + -complex_addend(op)).terms(); }},
      {"mul", nullptr, [](Op op) { return (Complex::of(op, "self") * Complex::of(op, "other")).terms(); }},
      {"mm", nullptr, complex_matmul},
      {"bmm", nullptr, complex_matmul},
      {"div", nullptr, complex_quotient},
      {"neg", nullptr, [](Op op) { return (-Complex::of(op, "self")).terms(); }},
      {"abs", nullptr, [](Op op) { return Terms{Complex::of(op, "self").magnitude()}; }},
      {"sgn", nullptr, complex_sign},
      {"sum", nullptr, complex_sum},
      {"clone", nullptr, complex_copy},
      {"copy", nullptr, complex_copy},
      {"_to_copy", nullptr, complex_copy},
  };
}

}  // namespace fulmen::detail::graph::ops

// Elementary functions for float and double. NaN and infinity give what they give in <cmath>. Each error bound is
// relative to the result, and holds wherever that result is a normal number.

template <class V>
using Limits = std::numeric_limits<hn::TFromV<V>>;
template <class V>
inline constexpr bool is_single = sizeof(hn::TFromV<V>) == 4;
template <class V>
inline constexpr int mantissa_bits = Limits<V>::digits - 1;

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// These two clamp, and keep NaN.
template <class V>
HWY_INLINE V at_most(V x, double limit) {
  return hn::IfThenElse(splat<V>(limit) < x, splat<V>(limit), x);
}
template <class V>
HWY_INLINE V at_least(V x, double limit) {
  return hn::IfThenElse(x < splat<V>(limit), splat<V>(limit), x);
}

/// Horner's scheme, for every `stride`-th coefficient.
template <const auto& coefficients, std::size_t first, std::size_t stride, class V>
HWY_INLINE V horner(V x) {
  if constexpr (first + stride >= coefficients.size()) {
    return splat<V>(coefficients[first]);
  } else {
    return hn::MulAdd(horner<coefficients, first + stride, stride>(x), x, splat<V>(coefficients[first]));
  }
}

/// The coefficients go from the lowest up. The even and the odd ones have a chain each, which halves the wait.
template <const auto& coefficients, class V>
HWY_INLINE V polynomial(V x) {
  return hn::MulAdd(horner<coefficients, 1, 2>(x * x), x, horner<coefficients, 0, 2>(x * x));
}

constexpr double factorial(std::size_t n) {
  double product = 1;
  for (; n > 1; --n) product *= static_cast<double>(n);
  return product;
}
constexpr double sine_term(std::size_t k) { return (k % 2 == 0 ? -1 : 1) / factorial((2 * k) + 3); }
constexpr double expm1_term(std::size_t k) { return 1 / factorial(k + 2); }
constexpr double artanh_term(std::size_t k) { return 2 / static_cast<double>((2 * k) + 1); }
constexpr double erf_term(std::size_t k) {
  return (k % 2 == 0 ? 1 : -1) * std::numbers::inv_sqrtpi * artanh_term(k) / factorial(k);
}

template <std::size_t count>
constexpr std::array<double, count> first_terms(double (*term)(std::size_t)) {
  std::array<double, count> terms{};
  for (std::size_t k = 0; k < count; ++k) terms[k] = term(k);
  return terms;
}

template <double (*term)(std::size_t), std::size_t count>
inline constexpr std::array<double, count> series = first_terms<count>(term);

/// `whole * ln 2 + rest`, with ln 2 in two parts. The high one has so few bits that its product with an exponent is
/// exact.
template <class V>
HWY_INLINE V add_times_ln2(V whole, V rest, bool high_first) {
  // NOLINTNEXTLINE(modernize-use-std-numbers)
  const V high = splat<V>(is_single<V> ? 355.0 / 512 : 0x1.62e42fefa38p-1);
  const V low = splat<V>(is_single<V> ? -2.12194440e-4 : 0x1.ef35793c7673p-45);
  return hn::MulAdd(whole, high_first ? low : high, hn::MulAdd(whole, high_first ? high : low, rest));
}

/// Finds a whole `n` and returns `p` such that e^x = 2^n (1 + p).
template <class V>
HWY_INLINE V split_exponential(V x, V& n) {
  n = hn::Round(x * splat<V>(std::numbers::log2e));
  const V r = add_times_ln2(hn::Neg(n), x, /*high_first=*/true);
  return hn::MulAdd(r * r, polynomial<series<expm1_term, (is_single<V> ? 6 : 12)>>(r), r);
}

/// 2^n, for a whole `n` whose power is a normal number. The addition leaves the exponent in the lowest bits.
template <class V>
HWY_INLINE V power_of_two(V n) {
  const V biased = n + splat<V>(static_cast<double>((Index{1} << mantissa_bits<V>)+Limits<V>::max_exponent - 1));
  const hn::DFromV<V> tag;
  return hn::BitCast(tag, hn::ShiftLeft<mantissa_bits<V>>(hn::BitCast(hn::RebindToUnsigned<decltype(tag)>{}, biased)));
}

/// x 2^n, for a whole `n` whose power may itself be out of range.
template <class V>
HWY_INLINE V times_power_of_two(V x, V n) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (is_single<V>) {
    return V{_mm512_maskz_scalef_ps(0xFFFF, x.raw, n.raw)};
  } else {
    return V{_mm512_maskz_scalef_pd(0xFF, x.raw, n.raw)};
  }
#else
  const V half = hn::Round(n * splat<V>(0.5));
  return x * power_of_two(half) * power_of_two(n - half);
#endif
}

/// Error at most 2 epsilons.
template <class V>
HWY_INLINE V exp(V x) {
  // These are set aside, since some processors underflow slowly, and masks of minus infinity are common.
  const auto vanishes = x < splat<V>(is_single<V> ? -104 : -746);
  V n;
  const V p = split_exponential(hn::IfThenZeroElse(vanishes, at_most(x, is_single<V> ? 89 : 710)), n);
  return hn::IfThenZeroElse(vanishes, times_power_of_two(p + splat<V>(1), n));
}

/// e^x for an `x` that is not positive. It leaves out results below the normal numbers.
template <class V>
HWY_INLINE V exp_of_negative(V x) {
  const auto vanishes = x < splat<V>(is_single<V> ? -87.3 : -708.3);
  V n;
  const V p = split_exponential(hn::IfThenZeroElse(vanishes, x), n);
  return hn::IfThenZeroElse(vanishes, hn::MulAdd(p, power_of_two(n), power_of_two(n)));
}

/// Beyond it, e^x - 1 rounds to e^x or to -1.
template <class V>
inline constexpr double expm1_limit = is_single<V> ? 20 : 40;

template <class V>
HWY_INLINE V expm1_within_limit(V x) {
  V n;
  const V p = split_exponential(x, n);
  return hn::MulAdd(p, power_of_two(n), power_of_two(n) - splat<V>(1));
}

/// Error at most 4 epsilons.
template <class V>
HWY_INLINE V expm1(V x) {
  const V near = expm1_within_limit(at_most(at_least(x, -expm1_limit<V>), expm1_limit<V>));
  return hn::IfThenElse(splat<V>(expm1_limit<V>) < x, exp(x), near);
}

/// Error at most 4 epsilons.
template <class V>
HWY_INLINE V tanh(V x) {
  const V t = expm1_within_limit(at_most(hn::Abs(x), expm1_limit<V> / 2) * splat<V>(2));
  return hn::CopySignToAbs(t / (t + splat<V>(2)), x);
}

/// Error at most 3 epsilons.
template <class V>
HWY_INLINE V sigmoid(V x) {
  const V tail = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat<V>(0), tail, splat<V>(1)) / (splat<V>(1) + tail);
}

/// Error at most 3 epsilons.
template <class V>
HWY_INLINE V log(V x) {
  // x = 2^n m with m between the roots of 1/2 and 2, and log m = 2 artanh s.
  const hn::DFromV<V> tag;
  const hn::RebindToSigned<decltype(tag)> integers;
  const auto is_subnormal = x < splat<V>(Limits<V>::min());
  const auto bits = hn::BitCast(integers, hn::IfThenElse(is_subnormal, x * splat<V>(1 / Limits<V>::epsilon()), x));
  const auto exponent =
      hn::ShiftRight<mantissa_bits<V>>(bits - hn::BitCast(integers, splat<V>(1 / std::numbers::sqrt2)));
  const V m = hn::BitCast(tag, bits - hn::ShiftLeft<mantissa_bits<V>>(exponent));
  const V n = hn::ConvertTo(tag, exponent) - hn::IfThenElseZero(is_subnormal, splat<V>(mantissa_bits<V>));
  const V s = (m - splat<V>(1)) / (m + splat<V>(1));
  V result =
      add_times_ln2(n, s * polynomial<series<artanh_term, (is_single<V> ? 5 : 11)>>(s * s), /*high_first=*/false);
  result = hn::IfThenElse(x < splat<V>(infinity), result, x);
  result = hn::IfThenElse(x == splat<V>(0), splat<V>(-infinity), result);
  return hn::IfThenElse(x < splat<V>(0), splat<V>(std::numeric_limits<double>::quiet_NaN()), result);
}

/// Error at most 4 epsilons.
template <class V>
HWY_INLINE V log1p(V x) {
  const V sum = x + splat<V>(1);
  const V corrected = log(sum) * (x / (sum - splat<V>(1)));  // makes up for the rounding of the sum
  return hn::IfThenElse(hn::Or(sum == splat<V>(1), x == splat<V>(infinity)), x, corrected);
}

/// Formula 7.1.26 of Abramowitz and Stegun, in t = 1 / (1 + 0.3275911 x).
inline constexpr std::array erfc_single{0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429};
/// The Chebyshev fit of erfc(x) e^(x^2) / t in 2 t - 1, for t = 1 / (1 + x / 3).
inline constexpr std::array erfc_double{
    0.3580023023627799,      0.2944648177232945,     0.1967427857013695,     0.1034890873001889,
    0.03984258709565953,     0.008942411541493538,   -0.0004041388738382599, -0.0010113540003986608,
    -0.00018276991508258444, 9.225928273365532e-05,  3.585392750000691e-05,  -1.0132730174040267e-05,
    -5.823868584100777e-06,  1.5831303440440469e-06, 9.226037418424269e-07,  -3.3314597870270045e-07,
    -1.3725325306312533e-07, 7.818223334208088e-08,  1.667106728097079e-08,  -1.7222715872994848e-08,
    -1.1971203723870318e-09, 2.9626149638389826e-09, 3.719707966416795e-12,  -2.8159509281076503e-10};

/// 1 - erf |x|, given e^(-x^2). Its error is a few epsilons of 1, and not of the result.
template <class V>
HWY_INLINE V erf_complement(V x, V gaussian) {
  const V t = splat<V>(1) / hn::MulAdd(hn::Abs(x), splat<V>(is_single<V> ? 0.3275911 : 1.0 / 3), splat<V>(1));
  if constexpr (is_single<V>) {
    return t * gaussian * polynomial<erfc_single>(t);
  } else {
    return t * gaussian * polynomial<erfc_double>(hn::MulSub(t, splat<V>(2), splat<V>(1)));
  }
}

/// Error at most 8 epsilons.
template <class V>
HWY_INLINE V erf(V x) {
  const V far = hn::CopySign(splat<V>(1) - erf_complement(x, exp(hn::Neg(x * x))), x);
  return hn::IfThenElse(hn::Abs(x) < splat<V>(0.5), x * polynomial<series<erf_term, (is_single<V> ? 6 : 12)>>(x * x),
                        far);
}

/// The standard normal distribution function, given e^(-x^2 / 2).
template <class V>
HWY_INLINE V normal_cdf(V x, V gaussian) {
  const V tail = splat<V>(0.5) * erf_complement(x * splat<V>(1 / std::numbers::sqrt2), gaussian);
  return hn::IfThenElse(x < splat<V>(0), tail, splat<V>(1) - tail);
}

/// Error at most 2 epsilons.
template <class V>
HWY_INLINE V hypot(V a, V b) {
  const auto is_less = hn::Abs(a) < hn::Abs(b);
  const V larger = hn::Abs(hn::IfThenElse(is_less, b, a));
  const V smaller = hn::Abs(hn::IfThenElse(is_less, a, b));
  const V ratio = hn::IfThenZeroElse(smaller == splat<V>(0), smaller / larger);
  const auto is_infinite = hn::Or(larger == splat<V>(infinity), smaller == splat<V>(infinity));
  return hn::IfThenElse(is_infinite, splat<V>(infinity), larger * hn::Sqrt(hn::MulAdd(ratio, ratio, splat<V>(1))));
}

/// Pi in four parts. All but the last have so few bits that their products with a count of half turns are exact.
// NOLINTNEXTLINE(modernize-use-std-numbers)
inline constexpr std::array pi_single{0x1.92p1, 0x1.fbp-11, 0x1.51p-21, 1.2154201256553420762e-10};
// NOLINTNEXTLINE(modernize-use-std-numbers)
inline constexpr std::array pi_double{3.1415926218032836914, 3.1786509424591713469e-08, 1.2246467864107188502e-16,
                                      1.2736634327021899816e-24};

/// Replaces the lanes of `near` whose argument is too large for the reduction by pi with what <cmath> gives.
template <bool is_cosine, class V>
HWY_NOINLINE V sin_or_cos_by_lane(V x, V near, V limit) {
  std::array<hn::TFromV<V>, hn::MaxLanes(hn::DFromV<V>{})> each;
  store(each.data(), x);
  for (auto& number : each) number = is_cosine ? std::cos(number) : std::sin(number);
  return hn::IfThenElse(limit < hn::Abs(x), load(each.data()), near);
}

/// The sine or the cosine. Error at most 3 epsilons.
template <bool is_cosine, class V>
HWY_INLINE V sin_or_cos(V x) {
  const V turns = x * splat<V>(std::numbers::inv_pi);
  const V whole = hn::Round(is_cosine ? turns + splat<V>(0.5) : turns);
  const V n = is_cosine ? whole - splat<V>(0.5) : whole;
  V r = x;
  HWY_UNROLL(4)
  for (const double part : is_single<V> ? pi_single : pi_double) r = hn::NegMulAdd(n, splat<V>(part), r);
  const V sine = hn::MulAdd(r * r * r, polynomial<series<sine_term, (is_single<V> ? 6 : 10)>>(r * r), r);
  const hn::DFromV<V> tag;
  // The addition leaves the parity in the lowest bit.
  const auto parity = hn::BitCast(hn::RebindToUnsigned<decltype(tag)>{}, whole + splat<V>(1.5 / Limits<V>::epsilon()));
  const V near = hn::Xor(sine, hn::BitCast(tag, hn::ShiftLeft<is_single<V> ? 31 : 63>(parity)));
  const V limit = splat<V>(is_single<V> ? 8192 : 0x1p23);
  return hn::AllFalse(tag, limit < hn::Abs(x)) ? near : sin_or_cos_by_lane<is_cosine>(x, near, limit);
}

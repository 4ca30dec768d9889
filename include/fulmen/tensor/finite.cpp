#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstring>

#include <fulmen/tensor/finite.hpp>
#include <fulmen/tensor/tensors.hpp>
#include <fulmen/tensor/threads.hpp>

namespace fulmen::detail {

namespace {

/// NaN and the infinities have every bit of the exponent set. These are those bits, for all numbers in eight bytes.
constexpr std::uint64_t exponent_bits(c10::ScalarType type) {
  switch (type) {
    case at::kFloat:
    case at::kComplexFloat:
      return 0x7f80'0000'7f80'0000;
    case at::kDouble:
    case at::kComplexDouble:
      return 0x7ff0'0000'0000'0000;
    case at::kBFloat16:
      return 0x7f80'7f80'7f80'7f80;
    case at::kHalf:
      return 0x7c00'7c00'7c00'7c00;
    default:
      return 0;
  }
}

/// Whether a number in these bytes has one of the `highest` exponents. Adding their count then carries into the sign.
/// Integer arithmetic raises no floating-point trap, and means the same under -ffast-math.
bool has_high_exponent(const std::byte* bytes, std::int64_t count, std::uint64_t exponents, std::uint64_t highest) {
  using Words = std::uint64_t __attribute__((vector_size(16)));
  constexpr std::int64_t block_bytes = 4 * sizeof(Words);
  const std::uint64_t ones = exponents & ~(exponents << 1U);
  const auto carries_in = [&](const std::byte* block) {
    const auto part = [&](std::size_t index) {
      Words words;
      std::memcpy(&words, block + (index * sizeof(Words)), sizeof(Words));
      return (words & exponents) + (ones * highest);
    };
    return (part(0) | part(1)) | (part(2) | part(3));
  };
  std::array<std::byte, block_bytes> rest{};
  const std::int64_t whole = count - (count % block_bytes);
  std::copy(bytes + whole, bytes + count, rest.begin());
  Words carries = carries_in(rest.data());
  for (std::int64_t done = 0; done < whole; done += block_bytes) carries |= carries_in(bytes + done);
  return ((carries[0] | carries[1]) & (exponents + ones)) != 0;
}

/// The numbers that a tensor stores, as real ones of a type that LibTorch computes with.
at::Tensor stored_numbers(const at::Tensor& tensor) {
  at::Tensor values = tensor.detach();
  if (values.layout() != at::kStrided) values = values.is_sparse() ? values._values() : values.to_dense();
  values = as_real(values.resolve_conj());
  return values.itemsize() == 1 ? values.to(at::kFloat) : values;
}

bool is_within_range(const at::Tensor& tensor, bool with_squares) {
  if (!is_inexact(tensor) || tensor.is_meta()) return true;
  const std::uint64_t exponents = exponent_bits(tensor.scalar_type());
  if (exponents == 0 || !is_host_block(tensor)) {
    const at::Tensor numbers = stored_numbers(tensor);
    return (with_squares ? numbers.square() : numbers).isfinite().all().item<bool>();
  }
  const std::uint64_t squared = exponents == exponent_bits(at::kDouble) ? 513 : 65;  // from 2^512 or 2^64 on
  const auto* bytes = static_cast<const std::byte*>(tensor.const_data_ptr());
  const std::int64_t size = tensor.element_size();
  std::atomic<bool> found = false;
  share_out(tensor.numel(), threads_for(tensor.numel() / 4), [&](std::int64_t first, std::int64_t end) {
    if (has_high_exponent(bytes + (first * size), (end - first) * size, exponents, with_squares ? squared : 1))
      found = true;
  });
  return !found;
}

}  // namespace

bool is_host_block(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor._is_zerotensor() &&
         tensor.is_non_overlapping_and_dense();
}

bool is_finite(const at::Tensor& tensor) { return is_within_range(tensor, /*with_squares=*/false); }

bool is_usable_gradient(const at::Tensor& gradient) {
  return is_within_range(gradient, gradient.scalar_type() != at::kHalf);
}

std::int64_t count_non_finite(const at::Tensor& tensor, bool allows_minus_infinity) {
  if (is_finite(tensor)) return 0;
  const at::Tensor values = stored_numbers(tensor);
  const at::Tensor found =
      allows_minus_infinity ? values.isnan().logical_or(values.isposinf()) : values.isfinite().logical_not();
  return found.sum().item<std::int64_t>();
}

bool looks_ruined(const at::Tensor& weight, std::string_view name) {
  name.remove_prefix(name.rfind('.') + 1);
  const bool is_of_layer = name == "weight" || name == "running_mean" || name == "running_var";
  return !is_finite(weight) &&
         (weight.requires_grad() || is_of_layer || stored_numbers(weight).isnan().any().item<bool>());
}

}  // namespace fulmen::detail

#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include <ATen/core/Generator.h>
#include <c10/core/DefaultDtype.h>
#include <c10/util/SmallVector.h>

#include <fulmen/graph/record/operations.hpp>

namespace fulmen::detail::graph {

/// Host values, in a form that is quick to compare.
using Words = c10::SmallVector<std::int64_t, 32>;

/// They are too few to call `memcmp` for.
inline bool are_equal(const Words& first, const Words& second) {
  if (first.size() != second.size()) return false;
  std::int64_t differences = 0;
  for (std::size_t i = 0; i < first.size(); ++i) differences |= first[i] ^ second[i];
  return differences == 0;
}

inline void encode_present_mode(Words& words) {
  const Mode mode = Mode::present();
  const auto type = [](c10::ScalarType each) { return static_cast<std::int64_t>(each); };
  const std::int64_t types = (((type(mode.cpu_autocast) * 257) + type(mode.cuda_autocast)) * 257) +
                             type(c10::get_default_dtype_as_scalartype());
  words.push_back(std::bit_cast<std::int64_t>(c10::DispatchKeySet{mode.included}.raw_repr()));
  words.push_back(std::bit_cast<std::int64_t>(c10::DispatchKeySet{mode.excluded}.raw_repr()));
  words.push_back((types * 4) + (std::int64_t{mode.caches_casts} * 2) + std::int64_t{mode.gradients});
}

inline void encode_layout(const at::Tensor& tensor, Words& words) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  words.push_back(std::bit_cast<std::int64_t>(impl.key_set().raw_repr()));
  words.push_back((((impl.dim() * 256) + impl.device().index()) * 512) +
                  (static_cast<Index>(tensor.scalar_type()) * 2) + Index{impl.is_wrapped_number()});
  if (impl.layout() != c10::kStrided || tensor.is_nested()) return;
  const c10::IntArrayRef sizes = impl.sizes();
  const c10::IntArrayRef strides = impl.strides();
  words.resize_for_overwrite(words.size() + (2 * sizes.size()));
  std::int64_t* next = words.end() - (2 * sizes.size());
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    *next++ = sizes[d];
    *next++ = strides[d];
  }
}

/// Each value begins with a word that tells its kind. That of a tensor, which `encode_tensor` gives, is not negative.
void encode(const c10::IValue& value, Words& words, const auto& encode_tensor) {  // NOLINT(misc-no-recursion)
  const auto add = [&](std::int64_t kind, std::int64_t word) {
    words.push_back(-kind);
    words.push_back(word);
  };
  if (value.isTensor()) {
    value.toTensor().defined() ? encode_tensor(value.toTensor()) : words.push_back(-1);
  } else if (value.isNone()) {
    words.push_back(-2);
  } else if (value.isInt()) {
    add(3, value.toInt());
  } else if (value.isBool()) {
    add(4, value.toBool());
  } else if (value.isDouble()) {
    add(5, std::bit_cast<std::int64_t>(value.toDouble()));
  } else if (value.isList()) {
    add(6, std::ssize(value.toListRef()));
    for (const c10::IValue& item : value.toListRef()) encode(item, words, encode_tensor);
  } else if (value.isString()) {
    add(7, std::ssize(value.toStringRef()));
    for (const char letter : value.toStringRef()) words.push_back(letter);
  } else if (value.isDevice()) {
    add(8, (static_cast<std::int64_t>(value.toDevice().type()) * 256) + value.toDevice().index());
  } else if (value.isGenerator()) {
    add(9, std::bit_cast<std::intptr_t>(value.toGenerator().unsafeGetGeneratorImpl()));
  } else if (value.isComplexDouble()) {
    add(10, std::bit_cast<std::int64_t>(value.toComplexDouble().real()));
    words.push_back(std::bit_cast<std::int64_t>(value.toComplexDouble().imag()));
  } else {
    refuse("an operation takes a {}", value.tagKind());
  }
}

}  // namespace fulmen::detail::graph

#pragma once

// All that tells one call from another, as integers that are quick to compare.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include <ATen/Context.h>
#include <ATen/core/Generator.h>
#include <c10/core/DefaultDtype.h>
#include <c10/util/SmallVector.h>

#include <fulmen/graph/ir/invocation.hpp>
#include <fulmen/graph/ir/refusal.hpp>

namespace fulmen::detail::graph {

using Signature = c10::SmallVector<std::int64_t, 24>;

/// Signatures are so short that calling `memcmp` would cost more.
inline bool are_equal(const Signature& first, const Signature& second) {
  if (first.size() != second.size()) return false;
  std::int64_t differences = 0;
  for (std::size_t i = 0; i < first.size(); ++i) differences |= first[i] ^ second[i];
  return differences == 0;
}

/// The precision of float32 products. LibTorch's old getter throws if its new setter has been used.
template <class Context>
std::int64_t matmul_precision(const Context& context) {
  if constexpr (requires { context.float32Precision({}, {}); }) {
    return []<class Result, class Backend, class Op>(const Context& own, Result (Context::*ask)(Backend, Op) const) {
      if constexpr (std::is_enum_v<Result>) {
        return (static_cast<std::int64_t>((own.*ask)(Backend::MKLDNN, Op::MATMUL)) * 8) +
               static_cast<std::int64_t>((own.*ask)(Backend::CUDA, Op::MATMUL));
      } else {
        return static_cast<std::int64_t>(
            std::hash<Result>{}((own.*ask)("mkldnn", "matmul") + (own.*ask)("cuda", "matmul")) % 64);
      }
    }(context, &Context::float32Precision);
  } else {
    return static_cast<std::int64_t>(context.float32MatmulPrecision());
  }
}

/// Those of LibTorch's settings for the whole process that choose its kernels.
inline std::int64_t global_switches() {
  const at::Context& context = at::globalContext();
  std::int64_t all = matmul_precision(context);
  for (const bool is_on :
       {context.userEnabledMkldnn(), context.userEnabledNNPACK(), context.userEnabledCuDNN(), context.benchmarkCuDNN(),
        context.deterministicCuDNN(), context.deterministicMkldnn(), context.deterministicAlgorithms(),
        context.userEnabledFlashSDP(), context.userEnabledMemEfficientSDP(), context.userEnabledMathSDP(),
        context.userEnabledCuDNNSDP(), context.allowFP16BF16ReductionMathSDP()}) {
    all = (all * 2) + (is_on ? 1 : 0);
  }
  return all;
}

inline void encode_settings(std::int64_t switches, Signature& signature) {
  const DispatchState state = DispatchState::present();
  std::int64_t all = switches;
  for (const c10::ScalarType type : {state.cpu_autocast, state.cuda_autocast, state.default_type})
    all = (all * 256) + static_cast<std::int64_t>(type);
  signature.push_back(std::bit_cast<std::int64_t>(c10::DispatchKeySet{state.included}.raw_repr()));
  signature.push_back(std::bit_cast<std::int64_t>(c10::DispatchKeySet{state.excluded}.raw_repr()));
  signature.push_back((all * 4) + (std::int64_t{state.caches_casts} * 2) + std::int64_t{state.gradients});
}

/// Encodes a tensor's kind. Its sizes and then its strides go to `sizes`, since they may vary within one recording.
inline void encode_layout(const at::Tensor& tensor, Signature& signature, Signature& sizes) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  signature.push_back(std::bit_cast<std::int64_t>(impl.key_set().raw_repr()));
  signature.push_back((((impl.dim() * 256) + impl.device().index()) * 512) +
                      (static_cast<Index>(tensor.scalar_type()) * 2) + Index{impl.is_wrapped_number()});
  for (const Index size : impl.sizes()) sizes.push_back(size);
  for (const Index stride : impl.strides()) sizes.push_back(stride);
}

/// The same for an integer or a list of integers. False for any other value.
inline bool encode_sizes(const c10::IValue& value, Signature& signature, Signature& sizes) {
  if (!value.isInt() && !value.isIntList()) return false;
  signature.push_back(value.isInt() ? -11 : -10'000 - std::ssize(value.toListRef()));
  for (const c10::IValue& item : items_of(value)) sizes.push_back(item.toInt());
  return true;
}

/// Each value begins with a word that tells its kind. That of a tensor, which `encode_tensor` gives, is not negative.
void encode(const c10::IValue& value, Signature& signature, const auto& encode_tensor) {  // NOLINT(misc-no-recursion)
  const auto add = [&](std::int64_t kind, std::int64_t word) {
    signature.push_back(-kind);
    signature.push_back(word);
  };
  if (value.isTensor()) {
    value.toTensor().defined() ? encode_tensor(value.toTensor()) : signature.push_back(-1);
  } else if (value.isNone()) {
    signature.push_back(-2);
  } else if (value.isInt()) {
    add(3, value.toInt());
  } else if (value.isBool()) {
    add(4, value.toBool());
  } else if (value.isDouble()) {
    add(5, std::bit_cast<std::int64_t>(value.toDouble()));
  } else if (value.isList()) {
    add(6, std::ssize(value.toListRef()));
    for (const c10::IValue& item : value.toListRef()) encode(item, signature, encode_tensor);
  } else if (value.isString()) {
    add(7, std::ssize(value.toStringRef()));
    for (const char letter : value.toStringRef()) signature.push_back(letter);
  } else if (value.isDevice()) {
    add(8, (static_cast<std::int64_t>(value.toDevice().type()) * 256) + value.toDevice().index());
  } else if (value.isGenerator()) {
    add(9, std::bit_cast<std::intptr_t>(value.toGenerator().unsafeGetGeneratorImpl()));
  } else if (value.isComplexDouble()) {
    add(10, std::bit_cast<std::int64_t>(value.toComplexDouble().real()));
    signature.push_back(std::bit_cast<std::int64_t>(value.toComplexDouble().imag()));
  } else {
    refuse("an operation takes a {}", value.tagKind());
  }
}

}  // namespace fulmen::detail::graph

#pragma once

// Fourier transforms. ONNX's `DFT` takes one dimension at a time, but never the first.

#include <cstddef>

#include <fulmen/graph/backends/onnx/whole_call.hpp>

namespace fulmen::detail::graph::onnx {

/// Along `dims`, of numbers with a last dimension for their parts. The result is not normalized.
inline Wire transformed(Wire x, const Integers& dims, const Sizes& sizes, bool is_inverse) {
  const c10::ScalarType type = x.type;
  // In float32, ONNX Runtime loses two digits unless the length is a power of 2.
  x = x.unsqueezed({0}).cast(c10::kDouble);
  for (const Index d : dims) {
    x = x.then("DFT", {}, {{"axis", d + 1}, {"inverse", Index{is_inverse}}});
    if (is_inverse) x = x * x.draft->number(sizes[d]).cast(x.type);
  }
  return x.then("Squeeze", {x.integers({0})}).cast(type);
}

inline Wire normalized(Op op, const Wire& x, const Sizes& sizes) {
  Size count = 1;
  for (const Index d : op.option("dim").toIntVector()) count = count * sizes[d];
  const Wire divisor = op.draft.number(count).cast(x.type);
  const Index how = op.integer("normalization");
  return how == 0 ? x : x / (how == 1 ? divisor.then("Sqrt") : divisor);
}

inline Wire first_along(const Wire& x, Index d, const Size& count) {
  return x.then("Slice", {x.integers({0}), x.draft->size(count), x.integers({d})});
}

inline Wires from_real(Op op) {
  const Integers dims = op.option("dim").toIntVector();
  const Sizes& sizes = op.view("self").sizes;
  const Wire waves = transformed(op.own("self").unsqueezed({-1}), dims, sizes, /*is_inverse=*/false);
  return {normalized(op, first_along(waves, dims.back(), op.result().sizes[dims.back()]), sizes)};
}

/// The frequencies that are left out are the conjugates of those in the mirrored places.
inline Wires to_real(Op op) {
  Integers dims = op.option("dim").toIntVector();
  const Index last = dims.back();
  dims.pop_back();
  const Sizes& sizes = op.result().sizes;
  const Wire places = range_up_to(op.draft, sizes[last]);
  const Wire mirrored = op.draft.number(sizes[last]) - places;
  const Wire half = transformed(op.own("self"), dims, sizes, /*is_inverse=*/true);
  Sizes along(sizes.size() + 1 - static_cast<std::size_t>(last), 1);
  along[0] = sizes[last];
  const Wire is_mirrored = mirrored.then("Less", {places}).typed(c10::kBool).reshaped(along);
  const Wire signs = where(is_mirrored, half.integers({1, -1}).cast(half.type), half.number(1));
  const Wire whole = half.then("Gather", {places.then("Min", {mirrored})}, {{"axis", last}}) * signs;
  const Wire x = transformed(whole, {last}, sizes, /*is_inverse=*/true);
  return {normalized(op, x.then("Gather", {op.draft.number(0, c10::kLong)}, {{"axis", Index{-1}}}), sizes)};
}

inline Wires between_complex(Op op) {
  const Sizes& sizes = op.result().sizes;
  return {
      normalized(op, transformed(op.own("self"), op.option("dim").toIntVector(), sizes, !op.flag("forward")), sizes)};
}

}  // namespace fulmen::detail::graph::onnx

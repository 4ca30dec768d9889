#pragma once

// Upsampling, and padding that repeats the image. Both take pixels by their indices, one dimension at a time.

#include <algorithm>
#include <cstddef>
#include <optional>

#include <fulmen/graph/ops/elementwise.hpp>
#include <fulmen/graph/ops/indexing.hpp>
#include <fulmen/graph/ops/movement.hpp>
#include <fulmen/graph/ops/pooling.hpp>

namespace fulmen::detail::graph::ops {

/// Where each pixel along a dimension comes from: one place, or two of which the second has this weight.
struct Sources {
  Term first;
  std::optional<Term> second{}, weight{};
};

/// For a dimension that goes from `before` pixels to `after`. None leaves the operation to LibTorch.
using SourceRule = std::optional<Sources> (*)(Op, std::size_t d, const Size& before, const Size& after);

/// The factor that upsampling was given for a dimension.
inline std::optional<double> given_scale(Op op, std::size_t d) {
  const std::size_t from_last = op.result().dim() - 1 - d;
  const NamedArguments::Name name =
      op.result().dim() == 3 ? "scales" : std::array{"scales_w", "scales_h", "scales_d"}.at(from_last);
  return op.has(name) && op.real(name) > 0 ? std::optional{op.real(name)} : std::nullopt;
}

/// Finds the nearest pixel as LibTorch's kernel for float32 does.
inline Sources nearest_by_any_factor(Op op, std::size_t d, const Size& before, const Size& after) {
  const Term index = counting(op.builder, after, c10::kFloat);
  const std::optional<double> scale = given_scale(op, d);
  const Term step = scale ? index.number(1 / *scale) : op.term(op.builder.count(before, c10::kFloat)) / after;
  return {map(minimum, (index * step).to(c10::kLong), before - 1)};
}

/// Only for whole factors. With others, LibTorch's own kernels round the places in different ways.
inline std::optional<Sources> nearest(Op op, std::size_t d, const Size& before, const Size& after) {
  if (op.builder.target.is_file) return nearest_by_any_factor(op, d, before, after);
  const Index factor = after.value() / before.value();
  const auto scale = static_cast<double>(factor);
  if (after != before * factor || factor > 16 || after > Index{1} << 20U || given_scale(op, d).value_or(scale) != scale)
    return std::nullopt;
  return Sources{((counting(op.builder, after, c10::kDouble) + 0.5) / factor).to(c10::kLong)};
}

inline std::optional<Sources> linear(Op op, std::size_t d, const Size& before, const Size& after) {
  const Term index = counting(op.builder, after, op.result().type);
  const auto count = [&](const Size& size) { return op.term(op.builder.count(size, index.view.type)); };
  const std::optional<double> scale = given_scale(op, d);
  if (scale.value_or(1) != 1 && before == after) return std::nullopt;  // LibTorch's two passes disagree about this
  const Term place = op.flag("align_corners")
                         ? index * (count(before - 1) / std::max<Size>(after - 1, 1))
                         : map(relu, ((index + 0.5) * (scale ? op.number(1 / *scale) : count(before) / after)) - 0.5);
  const Term first = map(minimum, place.to(c10::kLong), before - 1);
  return Sources{first, map(minimum, first + 1, before - 1), map(minimum, place - first.to(index.view.type), 1)};
}

template <bool reflects>
std::optional<Sources> from_edges(Op op, std::size_t d, const Size& before, const Size& after) {
  const Sizes padding = op.sizes("padding");
  if (std::ranges::any_of(padding, [](const Size& each) { return each < 0; })) return std::nullopt;
  const Term place = counting(op.builder, after) - padding[2 * (op.result().dim() - 1 - d)];
  if constexpr (reflects) {
    const Term ahead = map(maximum, place, 0 - place);
    return Sources{map(minimum, ahead, ((before - 1) * 2) - ahead)};
  } else {
    return Sources{clamped(place, 0, before - 1)};
  }
}

/// For the last `dims` dimensions, or with `grad_output` for their gradient.
template <std::size_t dims, SourceRule sources_of>
Terms resample(Op op) {
  const bool is_backward = op.has("grad_output");
  Term x = op[is_backward ? "grad_output" : "self"];
  if (!c10::isFloatingType(x.view.type)) return {};
  if (x.view.dim() == dims + 2 && op.builder.target.is_strided && x.size(1) >= 8) x = x.channels_last();
  const std::size_t first = x.view.dim() - dims;
  for (std::size_t i = 0; i < dims; ++i) {
    const std::size_t d = is_backward ? first + i : x.view.dim() - 1 - i;  // the longest rows on the most data
    const Size length = op.result().sizes[d];
    const std::optional<Sources> from =
        is_backward ? sources_of(op, d, length, x.view.sizes[d]) : sources_of(op, d, x.view.sizes[d], length);
    if (!from) return {};
    const auto& [near, far, weights] = *from;
    if (!far) {
      x = is_backward ? added_along(x, d, near.view, length) : taken_along(x, d, near.view);
      continue;
    }
    Sizes shape(x.view.dim() - d, 1);
    shape[0] = near.size(0);
    const Term weight = weights->reshaped(shape);
    const Term rest = 1 - weight;
    x = is_backward ? added_along(x * rest, d, near.view, length) + added_along(x * weight, d, far->view, length)
                    : map(multiply_add, taken_along(x, d, far->view), weight, taken_along(x, d, near.view) * rest);
  }
  return {x};
}

inline Layouts given_input_size(Args args) { return shapes({args.sizes("input_size")}); }

inline Terms flip(Op op) {
  Term x = op["self"];
  for (const Index dim : x.view.dim() > 0 ? op.option("dims").toDimVector() : c10::DimVector{})
    x = taken_along(x, x.view.wrap(dim), ((x.size(dim) - 1) - counting(op.builder, x.size(dim))).view);
  return {x};
}

inline Terms roll(Op op) {
  Term x = op["self"];
  const c10::DimVector dims = op.option("dims").toDimVector();
  if (dims.empty()) return {};
  for (std::size_t i = 0; const Size& shift : op.sizes("shifts")) {
    const std::size_t d = x.view.wrap(dims[i++]);
    const Size count = x.view.sizes[d];
    const Term place = counting(op.builder, count) - (shift % count);
    x = taken_along(x, d, where(map(less, place, 0), place + count, place).view);
  }
  return {x};
}

inline Rows resampling() {
  return {
      {"upsample_nearest1d", given_output_size, resample<1, nearest>},
      {"upsample_nearest2d", given_output_size, resample<2, nearest>},
      {"upsample_nearest3d", given_output_size, resample<3, nearest>},
      {"upsample_linear1d", given_output_size, resample<1, linear>},
      {"upsample_bilinear2d", given_output_size, resample<2, linear>},
      {"upsample_trilinear3d", given_output_size, resample<3, linear>},
      {"upsample_bicubic2d", given_output_size},
      {"upsample_nearest1d_backward", given_input_size, resample<1, nearest>},
      {"upsample_nearest2d_backward", given_input_size, resample<2, nearest>},
      {"upsample_nearest3d_backward", given_input_size, resample<3, nearest>},
      {"upsample_linear1d_backward", given_input_size, resample<1, linear>},
      {"upsample_bilinear2d_backward", given_input_size, resample<2, linear>},
      {"upsample_trilinear3d_backward", given_input_size, resample<3, linear>},
      {"upsample_bicubic2d_backward", given_input_size},
      {"reflection_pad1d", padded_sizes, resample<1, from_edges<true>>},
      {"reflection_pad2d", padded_sizes, resample<2, from_edges<true>>},
      {"replication_pad1d", padded_sizes, resample<1, from_edges<false>>},
      {"replication_pad2d", padded_sizes, resample<2, from_edges<false>>},
      {"reflection_pad1d_backward", like_self, resample<1, from_edges<true>>},
      {"reflection_pad2d_backward", like_self, resample<2, from_edges<true>>},
      {"replication_pad1d_backward", like_self, resample<1, from_edges<false>>},
      {"replication_pad2d_backward", like_self, resample<2, from_edges<false>>},
      {"flip", like_self, flip},
      {"roll", like_self, roll, for_files},
  };
}

}  // namespace fulmen::detail::graph::ops

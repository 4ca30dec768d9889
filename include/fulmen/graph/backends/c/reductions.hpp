#pragma once

#include <cstddef>
#include <string>

#include <fulmen/graph/backends/c/elementwise.hpp>

namespace fulmen::detail::graph::c {

/// Writes a reduction of `term` along the `folded` axes, with a running result for each lane. Operand 0 is the result,
/// and the strides of operand 1 decide which axis the lanes run along.
struct Fold {
  Kernel& kernel;
  View out;
  Primitive primitive;
  Axes kept, folded;
  c10::function_ref<std::string(const Offsets&)> term;

  void write(const Offsets& origin) {
    Code& code = kernel.code;
    Index count = 1;
    for (const Axis& axis : folded) count *= axis.size;
    // The errors of a long sum would add up.
    const bool is_wide = primitive == Primitive::add && out.type == c10::kFloat && count > 2048;
    const c10::ScalarType type = is_wide ? c10::kDouble : out.type;
    const auto declare = [&](Index width) {
      const Type& own = type_of(type);
      const std::string_view extreme = primitive == Primitive::maximum ? own.lowest : own.highest;
      const std::vector<std::string_view> starts =
          primitive == Primitive::add ? std::vector<std::string_view>{"0"} : std::vector(width, extreme);
      code.line("{} parts[{}] = {{{}}};", own.computed, width, fmt::join(starts, ", "));
    };
    const auto fold = [&](const std::string& lane, const std::string& x) {
      code.line("parts[{}] = {};", lane, applied(primitive, type, {fmt::format("parts[{}]", lane), x}));
    };
    const auto take = [&](const Offsets& place, const std::string& lane) {
      fold(lane, converted(term(place), out.type, type));
    };
    const auto store = [&](const Offsets& place, const std::string& lane) {
      kernel.store(out, place[0], converted(fmt::format("parts[{}]", lane), type, out.type));
    };

    const bool is_along =
        kept.empty() || (!folded.empty() && std::abs(folded.back().strides[1]) < std::abs(kept.back().strides[1]));
    const Axis inner = take_last(is_along ? folded : kept);
    nest(code, kept, origin, [&](const Offsets& outer) {
      if (!is_along) {
        blocks(code, inner, outer, lanes, [&](const Offsets& first, Index width) {
          declare(width);
          nest(code, folded, first, [&](const Offsets& row) { each_lane(code, inner, row, width, take); });
          each_lane(code, inner, first, width, store);
        });
        return;
      }
      const bool has_lanes = inner.size >= 2 * lanes;
      declare(has_lanes ? lanes : 1);
      nest(code, folded, outer, [&](const Offsets& row) {
        blocks(code, inner, row, has_lanes ? lanes : 1,
               [&](const Offsets& first, Index width) { each_lane(code, inner, first, width, take); });
      });
      if (has_lanes)
        code.loop(1, lanes, 1, [&](const Linear& lane) { fold("0", fmt::format("parts[{}]", lane.text())); });
      store(outer, "0");
    });
  }
};

inline void write_reduction(Kernel& kernel, const Node& node) {
  const View& in = node.reads[0];
  const View& out = node.writes[0];
  Axes kept;
  Axes folded;
  for (std::size_t d = 0; d < in.dim(); ++d) {
    const bool stays = in.sizes[d] == out.sizes[d];
    (stays ? kept : folded)
        .push_back({in.sizes[d].value(), {stays ? out.strides[d].value() : 0, in.strides[d].value()}});
  }
  using enum Primitive;
  const Primitive extreme = node.primitive == reduce_max ? maximum : minimum;
  const Primitive primitive = node.primitive == reduce_sum ? add : extreme;
  const auto term = [&](const Offsets& place) { return kernel.at(in, place[1]); };
  Fold{kernel, out, primitive, simplified(kept, 1), simplified(folded, 1), term}.write(Offsets(2));
}

}  // namespace fulmen::detail::graph::c

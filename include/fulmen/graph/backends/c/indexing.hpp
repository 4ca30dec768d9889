#pragma once

#include <string>

#include <fulmen/graph/backends/c/kernel.hpp>

namespace fulmen::detail::graph::c {

/// The kernel checks each index before it uses it.
inline void write_indexing(Kernel& kernel, const Node& node) {
  using enum Primitive;
  Code& code = kernel.code;
  const View& values = node.reads[0];
  const View& out = node.writes[0];
  const bool gathers = node.primitive == gather_rows || node.primitive == gather_columns;
  const bool by_rows = node.primitive == gather_rows || node.primitive == scatter_add_rows;
  const Index places = (gathers ? values : out).sizes[1].value();
  const Index count = (gathers ? out : values).sizes[1].value();
  const Index width = by_rows ? out.sizes[2].value() : 1;
  kernel.checks = true;
  if (!gathers || node.indices.skips)
    code.line("memset(&{}, 0, {});", kernel.at(out, {}), (out.numel() * out.item_bytes()).value());

  // The operands are what is walked in order, the indices, and what those point into.
  Axes outer{{out.sizes[0].value(), {count * width, by_rows ? 0 : count, places * width}}, {count, {width, 1, 0}}};
  std::erase_if(outer, [](const Axis& axis) { return axis.size == 1; });
  nest(code, outer, Offsets(3), [&](Offsets start) {
    code.line("{}int64_t at = {};", node.indices.wraps ? "" : "const ", kernel.at(node.reads[1], start[1]));
    const auto move = [&] {
      if (node.indices.wraps) code.line("if (at < 0) at += {};", places);
      code.line("if (at < 0 || at >= {}) return 1;", places);
      start[2].add({{{"at", 1}}}, width);
      each_element(code, {{width, {1, 0, 1}}}, start, [&](const Offsets& place) {
        const std::string from = kernel.at(values, place[gathers ? 2 : 0]);
        code.line("{} {} {};", kernel.at(out, place[gathers ? 0 : 2]), gathers ? "=" : "+=", from);
      });
    };
    node.indices.skips ? code.block(fmt::format("if (at != {})", literal(node.indices.skipped, c10::kLong)), move)
                       : move();
  });
  code.line("return 0;");
}

}  // namespace fulmen::detail::graph::c

#pragma once

// One static function of a file, and the nests of loops that such functions are made of.

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/graph/backends/c/text.hpp>
#include <fulmen/graph/ir/graph.hpp>

namespace fulmen::detail::graph::c {

/// The innermost loops have this many turns, which compilers make one vector of even at -O2.
inline constexpr Index lanes = 8;

/// Collects the parameters and the body of one function, as the code that writes it touches views.
class Kernel {
 public:
  /// A pointer into a region of memory, or else any `argument`.
  struct Parameter {
    std::string type, name;
    std::string argument{};
    std::size_t region = none;
    Index offset = 0;
    c10::ScalarType element = c10::kFloat;
  };

  std::string kind;
  std::string comment{};
  std::vector<Parameter> parameters{};
  Code code{};
  bool checks = false;  ///< It returns whether it has found something wrong.

  /// `regions` has, for each value, the first of those that share its memory.
  Kernel(std::string kind, const Graph& graph, std::span<const std::size_t> regions)
      : kind{std::move(kind)}, graph_{&graph}, regions_{regions} {}

  /// Call it for each view that is written, before anything is read.
  void will_write(const View& view) { parameter_for(view, /*is_written=*/true); }

  /// One of a view's elements, counted from its first.
  std::string at(const View& view, Linear index) {
    const Value& value = graph_->values[view.value];
    if (value.role == Value::Role::constant && value.bytes == view.item_bytes()) {
      const std::string number = literal(value.contents.view(view.type).item(), view.type);
      return number.starts_with('-') ? '(' + number + ')' : number;
    }
    const Parameter& pointer = parameter_for(view, /*is_written=*/false);
    index.constant += view.offset.value() - pointer.offset;
    return fmt::format("{}[{}]", pointer.name, index.text());
  }

  void store(const View& view, const Linear& index, const std::string& number) {
    const Type& type = type_of(view.type);
    code.line("{} = {}{};", at(view, index), type.stored != type.computed ? "(uint8_t)" : "", number);
  }

 private:
  /// A region has one pointer, so that all can be `restrict`.
  const Parameter& parameter_for(const View& view, bool is_written) {
    const auto known = std::ranges::find(parameters, regions_[view.value], &Parameter::region);
    if (known != parameters.end()) return *known;
    const std::string type = fmt::format("{}{}* restrict", is_written ? "" : "const ", type_of(view.type).stored);
    const std::string name = is_written ? fmt::format("out{}", outputs_++) : fmt::format("in{}", inputs_++);
    return parameters.emplace_back(Parameter{type, name, "", regions_[view.value], view.offset.value(), view.type});
  }

  const Graph* graph_;
  std::span<const std::size_t> regions_;
  int inputs_ = 0;
  int outputs_ = 0;
};

/// A dimension of a nest of loops, with a stride for each operand.
struct Axis {
  Index size = 1;
  std::vector<Index> strides{};
};

using Axes = std::vector<Axis>;

/// Where a nest of loops stands: an index expression for each operand.
struct Offsets : std::vector<Linear> {
  using vector::vector;

  [[nodiscard]] Offsets moved(const Axis& axis, const Linear& steps) const {
    Offsets other = *this;
    for (std::size_t i = 0; i < axis.strides.size(); ++i) other[i].add(steps, axis.strides[i]);
    return other;
  }
};

/// Sorts the axes by the strides of operand `leader`, largest first, and merges those that continue each other.
inline Axes simplified(Axes axes, std::size_t leader) {
  std::erase_if(axes, [](const Axis& axis) { return axis.size == 1; });
  std::ranges::stable_sort(axes, {}, [&](const Axis& axis) { return -std::abs(axis.strides[leader]); });
  Axes fewer;
  for (Axis& axis : axes) {
    const auto continues = [&](Index outer, Index inner) { return outer == inner * axis.size; };
    if (!fewer.empty() && std::ranges::equal(fewer.back().strides, axis.strides, continues)) {
      axis.size *= fewer.back().size;
      fewer.pop_back();
    }
    fewer.push_back(std::move(axis));
  }
  return fewer;
}

/// Removes and returns the innermost axis. Without any, it returns one of size 1.
inline Axis take_last(Axes& axes) {
  if (axes.empty()) return {};
  Axis last = std::move(axes.back());
  axes.pop_back();
  return last;
}

using Body = c10::function_ref<void(const Offsets&)>;

/// Writes a loop for each axis, around what `body` writes.
inline void nest(Code& code, std::span<const Axis> axes, const Offsets& place,
                 Body body) {            // NOLINT(misc-no-recursion)
  if (axes.empty()) return body(place);  // NOLINT(*-void-value)
  code.loop(0, axes[0].size, 1, [&](const Linear& i) { nest(code, axes.subspan(1), place.moved(axes[0], i), body); });
}

/// Cuts an axis into blocks of `width` and a remainder. `body` gets each block's start and length.
inline void blocks(Code& code, const Axis& axis, const Offsets& place, Index width,
                   c10::function_ref<void(const Offsets&, Index)> body) {
  const Index even = axis.size / width * width;
  if (axis.size <= width) return body(place, axis.size);  // NOLINT(*-void-value)
  code.loop(0, even, width, [&](const Linear& first) { body(place.moved(axis, first), width); });
  if (even < axis.size) code.block("", [&] { body(place.moved(axis, {.constant = even}), axis.size - even); });
}

/// Writes a loop over `count` elements of an axis. `body` gets each one's place, and the expression for its number.
inline void each_lane(Code& code, const Axis& axis, const Offsets& place, Index count,
                      c10::function_ref<void(const Offsets&, const std::string&)> body) {
  if (count == 1) return body(place, "0");  // NOLINT(*-void-value)
  code.loop(0, count, 1, [&](const Linear& lane) { body(place.moved(axis, lane), lane.text()); });
}

/// Like `nest`, but it splits the innermost loop where the whole vectors end.
inline void each_element(Code& code, Axes axes, const Offsets& start, Body body) {
  const Axis last = take_last(axes);
  nest(code, axes, start, [&](const Offsets& place) {
    if (last.size == 1) return body(place);  // NOLINT(*-void-value)
    const Index even = last.size < 2 * lanes ? 0 : last.size / lanes * lanes;
    const auto one = [&](const Linear& i) { body(place.moved(last, i)); };
    if (even > 0) code.loop(0, even, 1, one);
    if (even < last.size) code.loop(even, last.size, 1, one);
  });
}

}  // namespace fulmen::detail::graph::c

#pragma once

// Operations that make or move numbers, and compute none.

#include <algorithm>
#include <cstddef>
#include <vector>

#include <fulmen/graph/ops/row.hpp>

namespace fulmen::detail::graph::ops {

template <bool stacks>
Layouts joined_sizes(Args args) {
  const std::vector<const View*> parts = args.views("tensors");
  View whole = **std::ranges::max_element(parts, {}, &View::dim);  // `cat` passes over a tensor of shape [0]
  if (stacks) {
    const Index dim = args.integer("dim");
    const auto d = static_cast<std::size_t>(dim < 0 ? dim + std::ssize(whole.sizes) + 1 : dim);
    whole = whole.unsqueezed(d);
    whole.sizes[d] = std::ssize(parts);
  } else {
    const std::size_t d = whole.wrap(args.integer("dim"));
    whole.sizes[d] = 0;
    for (const View* part : parts) whole.sizes[d] = part->dim() > d ? whole.sizes[d] + part->sizes[d] : whole.sizes[d];
  }
  return shapes({whole.sizes});
}

template <bool stacks>
Terms join(Op op) {
  const std::vector<const View*> parts = op.views("tensors");
  const auto guide = std::ranges::find_if(parts, &View::is_channels_last);
  View whole = op.builder.blank(op.result().sizes, op.result().type, stacks || guide == parts.end() ? View{} : **guide);
  const std::size_t d = whole.wrap(op.integer("dim"));
  Size at = 0;
  for (const View* given : parts) {
    if (given->is_empty()) continue;
    const View part = stacks ? given->unsqueezed(d) : *given;
    op.builder.write(whole, whole.narrowed(d, at, part.sizes[d]), part);
    at = at + part.sizes[d];
  }
  return {op.term(whole)};
}

/// The backward of `select` or `slice`: zeros, with the gradient in its place.
inline Terms embed(Op op, const View& gradient, const Size& first, const Size& step) {
  View whole = op.builder.filled(op.builder.blank(op.result().sizes, op.result().type, gradient), op.number(0).view);
  const std::size_t d = whole.wrap(op.integer("dim"));
  const Size start = first < 0 ? std::max<Size>(first + whole.sizes[d], 0) : first;
  if (!gradient.is_empty()) op.builder.write(whole, whole.narrowed(d, start, gradient.sizes[d], step), gradient);
  return {op.term(whole)};
}

inline Terms select_backward(Op op) {
  return embed(op, op.view("grad_output").unsqueezed(op.result().wrap(op.integer("dim"))), op.size("index"), 1);
}

inline Layouts arange_sizes(Args args) {
  for (const char* name : {"start", "end", "step"}) {
    if (args.has(name) && !args.argument(name).value.isInt()) return {};
  }
  const Size step = args.has("step") ? args.size("step") : 1;
  const Size span = args.size("end") - (args.has("start") ? args.size("start") : 0);
  return step > 0 ? shapes({{(span + step - 1) / step}}) : Layouts{};
}

inline Terms arange(Op op) {
  const c10::ScalarType type = c10::isFloatingType(op.result().type) ? c10::kDouble : c10::kLong;
  if (op.result().type != c10::kLong && !op.builder.target.is_file) return {};  // LibTorch's vectors round otherwise
  Term steps = counting(op.builder, op.result().sizes[0], type);
  if (op.has("step") && !op.is("step", 1)) steps = steps * op.as("step", type);
  return {op.has("start") ? steps + op.as("start", type) : steps};
}

inline Terms linspace(Op op) {
  if (!c10::isFloatingType(op.result().type)) return {};
  const Size& count = op.result().sizes[0];
  const Term start = op.as("start", c10::kDouble);
  const Term step = (op.as("end", c10::kDouble) - start) / std::max<Size>(count - 1, 1);
  return {(counting(op.builder, count, c10::kDouble) * step) + start};
}

inline Layouts repeated_sizes(Args args) {
  Sizes sizes = args.sizes("repeats");
  const Sizes& given = args.view("self").sizes;
  for (std::size_t d = 1; d <= given.size(); ++d)
    sizes[sizes.size() - d] = sizes[sizes.size() - d] * given[given.size() - d];
  return shapes({sizes});
}

inline Terms repeat(Op op) {
  View x = op["self"].view;
  const Sizes times = op.sizes("repeats");
  while (x.dim() < times.size()) x = x.unsqueezed(0);
  Sizes wide;
  for (std::size_t d = 0; d < times.size(); ++d) {
    wide.append({times[d], x.sizes[2 * d]});
    x = x.unsqueezed(2 * d);
  }
  return {op.term(x.expanded(wide)).reshaped(op.result().sizes)};
}

inline Terms eye(Op op) {
  const Sizes& sizes = op.result().sizes;
  return {map(equal, counting(op.builder, sizes[0]).reshaped({sizes[0], 1}), counting(op.builder, sizes[1]))};
}

/// The padding goes in pairs, from the last dimension back.
inline Layouts padded_sizes(Args args) {
  Sizes sizes = args.view("self").sizes;
  const Sizes padding = args.sizes(args.has("pad") ? "pad" : "padding");
  for (std::size_t i = 0; i < padding.size(); ++i)
    sizes[sizes.size() - 1 - (i / 2)] = sizes[sizes.size() - 1 - (i / 2)] + padding[i];
  return shapes({sizes});
}

/// Negative padding cuts off.
inline Terms constant_pad(Op op) {
  const Sizes padding = op.sizes("pad");
  View given = op["self"].view;
  View part = op.builder.blank(op.result().sizes, given.type, given);
  View whole = part;
  for (std::size_t i = 0; i < padding.size(); i += 2) {
    const std::size_t d = given.dim() - 1 - (i / 2);
    const Size cut = std::max<Size>(0 - padding[i], 0);
    const Size length = given.sizes[d] - cut - std::max<Size>(0 - padding[i + 1], 0);
    if (length < 1) return {};
    given = given.narrowed(d, cut, length);
    part = part.narrowed(d, padding[i] + cut, length);
  }
  op.builder.write_within(whole, part, given, op["value"].view);
  return {op.term(whole)};
}

template <bool is_lower>
Terms triangle(Op op) {
  const Term x = op["self"];
  const Term rows = counting(op.builder, x.size(-2)).reshaped({x.size(-2), 1}) + op.size("diagonal");
  const Term columns = counting(op.builder, x.size(-1));
  const Term stays = is_lower ? map(less_equal, columns, rows) : map(less_equal, rows, columns);
  return {x.view.type == c10::kBool ? x * stays : where(stays, x, 0)};
}

inline Layouts given_size_and_stride(Args args) {
  return {{.sizes = args.sizes("size"), .strides = args.sizes("stride")}};
}
inline Layouts given_input_sizes(Args args) { return shapes({args.sizes("input_sizes")}); }

inline Rows movement() {
  static constexpr Rule zeros = [](Op op) { return Terms{op.number(0)}; };
  static constexpr Rule ones = [](Op op) { return Terms{op.number(1)}; };
  static constexpr Rule same = [](Op op) { return Terms{op.own("self")}; };
  static constexpr Rule full = [](Op op) { return Terms{op["fill_value"]}; };
  Rows rows{
      {"clone", like_self, same, exact},
      {"_to_copy", like_self, same, exact},
      {"copy", like_self, [](Op op) { return Terms{op.own("src").expanded(op.result().sizes)}; }, exact},
      {"scalar_tensor", scalars, [](Op op) { return Terms{op["s"]}; }, exact | takes_any_number},
      {"fill", like_self, [](Op op) { return Terms{op["value"]}; }, exact | takes_any_number},
      {"full", given_size, full, exact | takes_any_number},
      {"full_like", like_self, full, exact | takes_any_number},
      {"new_full", given_size, full, exact | takes_any_number},
      {"zero", like_self, zeros, exact},
      {"zeros", given_size, zeros, exact},
      {"zeros_like", like_self, zeros, exact},
      {"new_zeros", given_size, zeros, exact},
      {"ones", given_size, ones, exact},
      {"ones_like", like_self, ones, exact},
      {"new_ones", given_size, ones, exact},
      {"arange", arange_sizes, arange, exact | takes_sizes},
      {"cat", joined_sizes<false>, join<false>, exact},
      {"stack", joined_sizes<true>, join<true>, exact},
      {"select_backward", given_input_sizes, select_backward, exact},
      {"slice_backward", given_input_sizes,
       [](Op op) { return embed(op, op.view("grad_output"), op.size("start"), op.size("step")); }, exact},
      {"constant_pad_nd", padded_sizes, constant_pad, exact},
      {"tril", like_self, triangle<true>, exact},
      {"triu", like_self, triangle<false>, exact},
      {"diagonal_backward", given_input_sizes},
      {"eye", [](Args args) { return shapes({{args.size("n"), args.size(args.has("m") ? "m" : "n")}}); }, eye,
       for_files},
      {"linspace", nullptr, linspace, for_files},
      {"repeat", repeated_sizes, repeat, for_files},
      {"empty_like", like_self, nullptr, allocates},
  };
  add_rows(rows, {"empty", "empty_permuted", "new_empty"}, given_size, allocates);
  add_rows(rows, {"empty_strided", "new_empty_strided"}, given_size_and_stride, allocates);
  add_rows(rows, {"select_scatter", "slice_scatter"}, like_self);
  add_rows(rows, {"complex", "linalg_cross", "polar"}, broadcast);
  return rows;
}

}  // namespace fulmen::detail::graph::ops

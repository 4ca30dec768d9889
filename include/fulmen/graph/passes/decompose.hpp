#pragma once

// Replaces LibTorch's operations by primitives, wherever a rule applies and the back end has what it needs.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include <fulmen/graph/ops/complex.hpp>
#include <fulmen/graph/ops/table.hpp>
#include <fulmen/graph/passes/layouts.hpp>

namespace fulmen::detail::graph {

class Decomposition {
 public:
  Decomposition(Graph& graph, const Target& target)
      : graph_{graph}, nodes_{std::exchange(graph.nodes, {})}, builder_{graph, target} {
    for (const Gradient& gradient : graph.gradients) gradients_.insert(gradient.view.value);
  }

  /// Notes that a value which an earlier segment has kept lies in another layout than usual.
  void assume(std::size_t value, Rearrangement layout) {
    static const Node rearranging{.name = "contiguous"};
    layout.usual.value = value;
    layout.actual.value = graph_.add(graph_.values[value]);
    graph_.values[value].role = Value::Role::computed;
    builder_.source = &rearranging;
    builder_.copy(layout.usual, layout.actual);
    rearranged_[value] = layout;
  }

  /// Returns how each value that the graph keeps lies, unless that is as usual.
  std::vector<std::optional<Rearrangement>> apply() {
    for (Node& node : nodes_) {
      for (View& view : node.reads) resolve(view);
      if (!replace(node)) graph_.nodes.push_back(std::move(node));
    }
    for_each_result(graph_, [&](View& view) { follow_alias(view); });
    std::vector<std::optional<Rearrangement>> kept(graph_.kept.size());
    for (std::size_t i = 0; i + graph_.wanted < kept.size(); ++i) {
      const auto found = rearranged_.find(graph_.kept[i].value);
      if (found == rearranged_.end()) continue;
      const View& actual = found->second.actual;
      if (graph_.values[actual.value].role != Value::Role::computed || !graph_.is_whole(actual)) continue;
      graph_.kept[i].value = actual.value;
      kept[i] = found->second;
    }
    return kept;
  }

 private:
  void follow_alias(View& view) const {
    if (const auto alias = aliases_.find(view.value); alias != aliases_.end()) view.value = alias->second;
  }

  /// The real or the imaginary numbers of a complex value are read from where they were computed.
  void resolve(View& view) const {
    follow_alias(view);
    const auto parts = builder_.complex_parts.find(view.value);
    if (parts == builder_.complex_parts.end() || builder_.target.is_exact || view.type != parts->second.first.type ||
        !builder_.is_stable(view.value) || !view.offset.is_constant() ||
        std::ranges::any_of(view.strides, [](const Size& stride) { return stride % 2 != 0; })) {
      return;
    }
    view.value = (view.offset.value() % 2 == 0 ? parts->second.first : parts->second.second).value;
    view.offset = view.offset / 2;
    for (Size& stride : view.strides) stride = stride / 2;
  }

  static std::span<const View> first_of(std::span<const View> views, std::size_t count) {
    return views.first(std::min(count, views.size()));
  }

  static bool is_complex(const View& view) { return c10::isComplexType(view.type); }

  /// Null if the call stays whole.
  [[nodiscard]] Rule rule_for(const Node& node) const {
    const c10::OperatorHandle& op = node.invocation->op;
    const auto is_special = [&](const View& view) {
      return graph_.values[view.value].is_data_dependent || view.is_empty() || (view.is_negative && is_complex(view));
    };
    // In eval mode, batch norm returns empty statistics, and its backward is given those.
    const std::size_t looked_at = node.name.starts_with("native_batch_norm") ? 1 : none;
    const bool skips_empty = builder_.target.is_file && (node.name == "cat" || node.name == "slice_backward");
    if (node.writes.empty() || has_out_argument(op) || builder_.target.takes_whole(node) ||
        std::ranges::any_of(first_of(node.reads, skips_empty ? 0 : looked_at), is_special) ||
        std::ranges::any_of(first_of(node.writes, looked_at), is_special) ||
        std::ranges::any_of(node.writes, [](const View& view) { return view.is_conjugate || view.is_negative; })) {
      return nullptr;
    }
    const bool has_complex = std::ranges::any_of(node.reads, is_complex) ||
                             std::ranges::any_of(node.writes, is_complex) || has_complex_number(node);
    const Row row = row_of(op, has_complex ? complex_operations() : operations());
    if ((row.traits & for_files) != 0 && !builder_.target.is_file) return nullptr;
    return !builder_.target.is_exact || (row.traits & exact) != 0 ? row.rule : nullptr;
  }

  /// An operation that treats real and imaginary parts alike, on pairs of real numbers. That is faster than taking
  /// apart the complex ones that LibTorch has made.
  [[nodiscard]] std::optional<Node> as_real(const Node& node) const {
    const std::string_view name = plain_name(node.invocation->op);
    const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
      return std::ranges::count(names, name) > 0;
    };
    const bool clears = builder_.target.is_file && is_one_of({"new_zeros", "zero", "zeros", "zeros_like"});
    const bool embeds = builder_.target.is_file && is_one_of({"select_backward", "slice_backward"});
    if (builder_.target.is_exact || node.writes.size() != 1 || !is_complex(node.writes[0]) ||
        (!clears && !embeds && !is_one_of({"add", "clone", "copy", "mul"}))) {
      return std::nullopt;
    }
    const auto is_alike = [&](const View& view) {
      return view.type == node.writes[0].type && !view.is_conjugate && !view.is_negative && !view.wrapped_number &&
             (embeds || !builder_.complex_parts.contains(view.value));
    };
    const auto is_real_number = [](const View& view) { return view.wrapped_number && !is_complex(view); };
    const bool suits = name == "mul"
                           ? is_alike(node.reads[0]) && (node.reads.size() == 1 || is_real_number(node.reads[1]))
                           : std::ranges::all_of(node.reads, is_alike) && (name != "add" || node.reads.size() == 2);
    if ((!suits && !clears) || !is_alike(node.writes[0]) || has_complex_number(node)) return std::nullopt;
    Node real = node;
    if (embeds) {  // counted from the end, it would name the new dimension
      c10::IValue& dim = real.invocation->arguments[position_of(node.invocation->op, "dim")].value;
      dim = static_cast<Index>(node.writes[0].wrap(dim.toInt()));
    }
    for (std::vector<View>* views : {&real.reads, &real.writes}) {
      for (View& view : *views) view = is_complex(view) ? ops::pairs_of(view) : view;
    }
    return real;
  }

  static bool has_complex_number(const Node& node) {
    return std::ranges::any_of(node.invocation->arguments,
                               [](const Argument& each) { return each.value.isComplexDouble(); });
  }

  /// Replaces a call by its rule's primitives, or says false. What a rule has built in vain is dead code.
  bool replace(Node& node) {  // NOLINT(misc-no-recursion)
    if (std::optional<Node> real = as_real(node); real && replace(*real)) return true;
    const Rule rule = rule_for(node);
    if (rule == nullptr) return false;
    std::vector<View> reads = node.reads;
    for (View& view : node.reads) {
      if (const auto found = rearranged_.find(view.value); found != rearranged_.end())
        view = translated(view, found->second).value_or(view);
    }
    if (follow(rule, node)) return true;
    node.reads = std::move(reads);
    return false;
  }

  /// Applies a rule, and makes the call's results hold its terms.
  bool follow(Rule rule, const Node& node) {
    builder_.source = &node;
    builder_.has_failed = false;
    first_node_ = graph_.nodes.size();
    first_value_ = graph_.values.size();
    Terms terms = rule(Operation{builder_, node});
    const bool has_parts = is_complex(node.writes.front());
    const auto results = static_cast<std::size_t>(std::ranges::count(node.writes, false, &View::is_empty));
    if (builder_.has_failed || terms.size() != (has_parts ? 2 : results)) return false;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const View& result = node.writes[has_parts ? 0 : i];
      terms[i].view = shaped_as(result, terms[i]);
      const View out = has_parts ? ops::component_of(result, 0) : result;
      if (!builder_.target.supports({.primitive = Primitive::copy, .reads = {terms[i].view}, .writes = {out}}, graph_))
        return false;
    }
    for (const View& empty : std::span{node.writes}.subspan(results))
      graph_.values[empty.value].is_uninitialized = true;
    if (has_parts) {
      give_parts(node.writes.front(), terms);
    } else {
      for (std::size_t i = 0; i < terms.size(); ++i) give(node.writes[i], terms[i].view, terms);
      for (std::size_t i = 0; i < terms.size(); ++i) note_layout(node.writes[i], terms[i].view);
    }
    return true;
  }

  /// A rule's term with the dimensions of the result.
  static View shaped_as(const View& result, const Term& term) {
    if (term.view.numel() != result.numel()) return term.view.expanded(result.sizes);
    Sizes strides(result.dim(), 1);
    std::size_t own = 0;
    for (std::size_t d = 0; d < result.dim(); ++d) {
      if (result.sizes[d] == 1) continue;
      while (term.view.sizes[own] == 1) ++own;
      if (term.view.sizes[own] != result.sizes[d]) return term.reshaped(result.sizes).view;
      strides[d] = term.view.strides[own++];
    }
    return term.view.restrided(result.sizes, strides);
  }

  static bool lies_as(const View& result, const View& view) {
    return view.offset == 0 && view.has_strides(result.strides);
  }

  /// Whether a view's value belongs to the graph and is never overwritten, so that later nodes can read it.
  [[nodiscard]] bool is_lasting(const View& view) const {
    const Value::Role role = graph_.values[view.value].role;
    return (role == Value::Role::computed || role == Value::Role::constant) && builder_.is_stable(view.value);
  }

  /// Makes `result` hold what `view` shows, if possible without a copy.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): it is among `terms`
  void give(const View& result, View view, Terms& terms) {
    const bool is_whole = graph_.is_whole(result);
    if (is_whole) graph_.values[result.value].previous = none;
    if (is_whole && view.type == result.type && lies_as(result, view)) {
      if (view.value >= first_value_ && graph_.values[view.value].role == Value::Role::computed &&
          graph_.is_whole(view)) {
        rename(view.value, result.value, terms);
        return;
      }
      // Where a tensor lies can decide how LibTorch rounds.
      if (!builder_.target.is_exact && is_lasting(view) && builder_.is_stable(result.value) &&
          !gradients_.contains(result.value)) {
        aliases_[result.value] = view.value;
        return;
      }
    }
    builder_.copy(result, view);
  }

  /// Lets later rules read a result where it was computed, in place of its copy in the usual layout.
  void note_layout(const View& result, const View& view) {
    if (!builder_.target.is_strided || builder_.target.is_exact || view.type != result.type || lies_as(result, view) ||
        !graph_.is_whole(result) || view.is_conjugate || view.is_negative) {
      return;
    }
    if (is_lasting(view) || graph_.values[view.value].role == Value::Role::kept)
      rearranged_[result.value] = {result, view};
  }

  /// The two copies that interleave the parts are dead code unless something reads the complex numbers as they lie.
  void give_parts(const View& result, Terms& parts) {
    const bool is_whole = graph_.is_whole(result);
    const std::size_t previous = is_whole ? none : graph_.values[result.value].previous;
    for (Term& part : parts) {
      const c10::ScalarType type = c10::toRealValueType(result.type);
      if (is_lasting(part.view) && part.view.type == type && lies_as(result, part.view)) continue;
      const View own = builder_.fresh(result.sizes, type, result.order());
      builder_.copy(own, std::exchange(part.view, own));
    }
    View real = ops::component_of(result, 0);
    real.value = graph_.add({.bytes = graph_.values[result.value].bytes, .previous = previous});
    graph_.values[result.value].previous = real.value;
    builder_.copy(real, parts[0].view);
    builder_.copy(ops::component_of(result, 1), parts[1].view);
    if (is_whole) builder_.complex_parts[result.value] = {parts[0].view, parts[1].view};
  }

  void rename(std::size_t from, std::size_t to, Terms& terms) {
    const auto change = [&](View& view) { view.value = view.value == from ? to : view.value; };
    graph_.values[to].previous = graph_.values[from].previous;
    for (Term& term : terms) change(term.view);
    for (Node& node : std::span{graph_.nodes}.subspan(first_node_)) {
      std::ranges::for_each(node.reads, change);
      std::ranges::for_each(node.writes, change);
    }
  }

  Graph& graph_;
  std::vector<Node> nodes_;
  Builder builder_;
  std::unordered_set<std::size_t> gradients_;
  std::unordered_map<std::size_t, std::size_t> aliases_;
  std::unordered_map<std::size_t, Rearrangement> rearranged_;
  std::size_t first_node_ = 0;  // of the present rule
  std::size_t first_value_ = 0;
};

template <Backend T>
void decompose(Graph& graph) {
  Decomposition{graph, target_of<T>}.apply();
}

}  // namespace fulmen::detail::graph

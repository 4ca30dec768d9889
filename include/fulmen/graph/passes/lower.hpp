#pragma once

// Replaces LibTorch's operations on floats by fulmen's own kernels, wherever a rule applies.

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>

#include <fulmen/graph/passes/lower/movement.hpp>
#include <fulmen/graph/passes/lower/norms.hpp>
#include <fulmen/graph/passes/lower/products.hpp>
#include <fulmen/graph/passes/lower/windows.hpp>

namespace fulmen::detail::graph {

/// The rules that give LibTorch's bits.
inline const Rules& exact_rules() {
  static const Rules all = [] {
    Rules rules = rules::copies();
    rules.merge(rules::exact_arithmetic());
    return rules;
  }();
  return all;
}

inline const Rules& all_rules() {
  static const Rules all = [] {
    Rules rules;
    for (Rules some : {rules::arithmetic(), rules::activations(), rules::predicates(), rules::reductions(),
                       rules::norms(), rules::products(), rules::windows(), rules::scatters(), exact_rules()}) {
      rules.merge(some);
    }
    return rules;
  }();
  return all;
}

class Lowering {
 public:
  Lowering(Graph& graph, const Kernels& kernels, bool exact) : graph_{graph}, builder_{graph, kernels}, exact_{exact} {
    builder_.unstable.resize(graph.values.size());
    for (const Value& value : graph.values) {
      if (value.previous != none) builder_.unstable[value.previous] = true;
    }
  }

  void apply() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      for (View& view : node.reads) resolve(view);
      if (!replace(node)) graph_.nodes.push_back(std::move(node));
    }
    graph_.for_each_result([&](View& view) { resolve(view); });
  }

 private:
  void resolve(View& view) const {
    if (const auto alias = aliases_.find(view.value); alias != aliases_.end()) view.value = alias->second;
  }

  [[nodiscard]] bool is_supported(const View& view) const {
    const Value& value = graph_.values[view.value];
    const bool is_number = view.wrapped_number && value.role == Value::Role::constant && view.type == c10::kDouble;
    return value.device.is_cpu() && value.role != Value::Role::uneven && view.numel() > 0 &&
           (view.type == c10::kFloat || view.type == c10::kBool || view.type == c10::kByte || view.type == c10::kLong ||
            is_number);
  }

  bool replace(const Node& node) {
    const std::string_view name = node.rule_name();
    const Rules& rules = exact_ ? exact_rules() : all_rules();
    const auto rule = rules.find(name);
    const auto supported = [&](const View& view) { return is_supported(view); };
    if (rule == rules.end() || node.writes.empty() || !std::ranges::all_of(node.reads, supported) ||
        !std::ranges::all_of(node.writes, supported) || has_out_argument(node.invocation->op)) {
      return false;
    }
    static const Rules predicates = rules::predicates();
    const bool is_predicate = predicates.contains(name);
    // Integers must not be compared as floats.
    if (is_predicate && std::ranges::count(node.reads, c10::kFloat, &View::type) == 0 &&
        std::cmp_not_equal(std::ranges::count(node.reads, c10::kBool, &View::type),
                           node.invocation->arguments.size())) {
      return false;
    }
    if (node.writes.front().type != (is_predicate ? c10::kBool : c10::kFloat)) return false;

    builder_.source = &node;
    first_node_ = graph_.nodes.size();
    first_value_ = graph_.values.size();
    Terms terms = rule->second(Operation{builder_, node});
    if (terms.size() != node.writes.size()) return false;  // what it has built is dead code
    for (std::size_t i = 0; i < terms.size(); ++i) give(node.writes[i], shaped_as(node.writes[i], terms[i]), terms);
    return true;
  }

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

  /// Makes `result` hold what `view` shows, if possible without a copy.
  void give(const View& result, const View& view, Terms& terms) {
    const bool is_whole = graph_.is_whole(result);
    if (is_whole) graph_.values[result.value].previous = none;
    const bool lies_alike = is_whole && view.offset == 0 && view.has_strides(result.strides);
    if (lies_alike && view.type == result.type) {
      if (view.value >= first_value_ && graph_.values[view.value].role == Value::Role::computed &&
          graph_.is_whole(view)) {
        rename(view.value, result.value, terms);
        return;
      }
      // Where a tensor lies can decide how LibTorch rounds. An input may be overwritten through another.
      if (!exact_ && graph_.values[view.value].role != Value::Role::input && builder_.is_stable(view.value) &&
          builder_.is_stable(result.value) && !is_gradient(result.value)) {
        aliases_[result.value] = view.value;
        return;
      }
    }
    if (lies_alike && result.type == c10::kBool && builder_.is_stable(view.value))
      builder_.note_shadow(result.value, view.value);
    builder_.copy(result, view);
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

  [[nodiscard]] bool is_gradient(std::size_t value) const {
    return std::ranges::any_of(graph_.gradients, [&](const Effect& gradient) { return gradient.view.value == value; });
  }

  Graph& graph_;
  Builder builder_;
  bool exact_;
  std::unordered_map<std::size_t, std::size_t> aliases_;
  std::size_t first_node_ = 0;  // of the present rule
  std::size_t first_value_ = 0;
};

}  // namespace fulmen::detail::graph

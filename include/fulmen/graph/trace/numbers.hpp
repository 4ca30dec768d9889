#pragma once

// Two traces of one path, with other numbers from the step's code, show where those numbers go.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/graph/ir/graph.hpp>
#include <fulmen/graph/trace/call.hpp>

namespace fulmen::detail::graph {

inline bool same_bits(double a, double b) { return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b); }

/// A segment's graph, and those of the step's numbers that it was traced with and may depend on.
struct Trace {
  /// `first_call` is the one with which the segment begins.
  Trace(const Graph& traced, std::span<const StepNumber> all, std::size_t first_call) {
    for (const Node& node : traced.nodes) first_call = std::min(first_call, node.origin);
    for (const Value& value : traced.values) first_call = std::min(first_call, value.origin);
    const auto from = std::ranges::lower_bound(all, first_call, {}, &StepNumber::call);
    first = static_cast<std::size_t>(from - all.begin());
    numbers.assign(from, all.end());
    reach.resize(numbers.size());
    if (!numbers.empty()) graph = traced;
  }

  Graph graph;        ///< Empty if there are no numbers to compare it by.
  std::size_t first;  ///< The place of its numbers among the step's.
  std::vector<StepNumber> numbers;
  /// How far each number may be from the traced one. The limit is there because what LibTorch derives from a number,
  /// such as `1 - x`, can look constant over a short range.
  std::vector<double> reach;

  /// Whether the graph holds for a step of its path with these numbers.
  [[nodiscard]] bool serves(std::span<const StepNumber> given) const {
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const double value = given[first + i].value;
      if (!same_bits(value, numbers[i].value) && !(std::abs(value - numbers[i].value) < reach[i])) return false;
    }
    return true;
  }
};

/// Makes a later trace serve the earlier one's numbers too.
class Generalization {
 public:
  Generalization(const Trace& earlier, Trace& later) : earlier_{earlier}, later_{later} {}

  /// False, and nothing changed, if the traces differ in more than their numbers explain.
  bool apply() {
    const Graph& old = earlier_.graph;
    Graph graph = later_.graph;
    const auto link_node = [&](const Node& a, Node& b) { return link(a, b); };
    const auto link_value = [&](const Value& a, Value& b) { return link(a, b); };
    if (earlier_.first != later_.first || old.outputs != graph.outputs || old.kept != graph.kept ||
        old.gradients != graph.gradients || !in_pairs(old.nodes, graph.nodes, link_node) ||
        !in_pairs(old.values, graph.values, link_value)) {
      return false;
    }
    later_.graph = std::move(graph);
    for (std::size_t i = 0; i < later_.reach.size(); ++i) {
      later_.reach[i] =
          std::max(earlier_.reach[i], trust * std::abs(later_.numbers[i].value - earlier_.numbers[i].value));
    }
    return true;
  }

 private:
  static constexpr double trust = 64;  // a number's reach is so many times the change that has been seen

  static bool in_pairs(const auto& first, auto& second, const auto& agree) {
    return first.size() == second.size() && std::equal(first.begin(), first.end(), second.begin(), agree);
  }

  [[nodiscard]] bool has_changed(std::size_t number) const {
    return !same_bits(earlier_.numbers[number].value, later_.numbers[number].value);
  }

  [[nodiscard]] double number_of(const Link& link) const { return later_.numbers[link.number - later_.first].value; }

  /// The only link from a number of this call that gives `before` in the earlier trace and `after` in the later. If
  /// several do, a number itself goes before what follows from another, as in `clamp(-x, x)`.
  [[nodiscard]] std::optional<Link> explain(std::size_t call, double before, double after) const {
    std::vector<Link> found;
    for (const StepNumber& number : std::ranges::equal_range(later_.numbers, call, {}, &StepNumber::call)) {
      const auto i = static_cast<std::size_t>(&number - later_.numbers.data());
      if (!has_changed(i)) continue;
      const std::size_t n = later_.first + i;
      const double from = earlier_.numbers[i].value;
      const double to = later_.numbers[i].value;
      const double share = std::round(after != 0 ? to / after : from / before);
      for (const Link& link : {Link{n}, Link{n, -1}, Link{n, -1, 1}, Link{n, 1, -1}, Link{n, 1, 0, share}}) {
        if (!same_bits(link.applied_to(from), before) || !same_bits(link.applied_to(to), after)) continue;
        found.push_back(link);
        break;
      }
    }
    if (found.size() > 1) std::erase_if(found, [&](const Link& link) { return !same_bits(number_of(link), after); });
    return found.size() == 1 ? std::optional{found.front()} : std::nullopt;
  }

  /// Whether a number of the two graphs agrees or is explained by a link. `link` comes in as the earlier trace's.
  bool reconcile(std::optional<Link>& link, std::size_t call, double before, double after) const {
    if (link) return same_bits(link->applied_to(number_of(*link)), after);
    return same_bits(before, after) || (link = explain(call, before, after));
  }

  bool link(const Node& before, Node& after) const {
    const Invocation& old = *before.invocation;
    const Invocation& now = *after.invocation;
    if (old.op != now.op || old.state != now.state || before.reads != after.reads || before.writes != after.writes)
      return false;
    for (std::size_t i = 0; i < now.arguments.size(); ++i) {
      const c10::IValue& a = old.arguments[i].value;
      const c10::IValue& b = now.arguments[i].value;
      if (old.arguments[i].tensors != now.arguments[i].tensors || old.arguments[i].sizes != now.arguments[i].sizes)
        return false;
      if (!now.arguments[i].sizes.empty()) continue;
      if (!(a.isInt() && b.isInt()) && !(a.isDouble() && b.isDouble())) {
        if (signature_of(a) != signature_of(b)) return false;
        continue;
      }
      std::optional<Link> own = before.link_of(i);
      if (!reconcile(own, after.origin, a.toScalar().toDouble(), b.toScalar().toDouble())) return false;
      if (own) after.links.emplace_back(i, *own);
    }
    return !after.is_assertion || old.results[0].value.toScalar().equal(now.results[0].value.toScalar().toBool());
  }

  bool link(const Value& before, Value& after) const {
    if (before.role != after.role || before.index != after.index || before.bytes != after.bytes ||
        before.previous != after.previous)
      return false;
    if (after.role != Value::Role::constant) return true;
    if (after.contents.numel() != 1 || after.contents.is_complex()) {
      return before.contents.view(c10::kByte).equal(after.contents.view(c10::kByte));
    }
    after.link = before.link;
    return reconcile(after.link, after.origin, before.contents.item<double>(), after.contents.item<double>());
  }

  static Signature signature_of(const c10::IValue& value) {
    Signature signature;
    encode(value, signature, [](const at::Tensor&) {});
    return signature;
  }

  const Trace& earlier_;
  Trace& later_;
};

}  // namespace fulmen::detail::graph

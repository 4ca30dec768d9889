#pragma once

// A step as a list of nodes, each of which reads values and makes new ones. No value changes once it is made.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fulmen/graph/ir/invocation.hpp>
#include <fulmen/graph/ir/view.hpp>
#include <fulmen/graph/kernels/indexing.hpp>
#include <fulmen/graph/kernels/loop.hpp>

namespace fulmen::detail::graph {

/// How a number in the graph follows from one that the step's code gave: `sign * number / divisor + shift`.
struct Link {
  std::size_t number = none;
  double sign = 1;
  double shift = 0;
  double divisor = 1;

  [[nodiscard]] double applied_to(double given) const {
    return shift == 0 ? sign * given / divisor : (sign * given) + shift;
  }
};

struct Value {
  enum class Role : std::uint8_t {
    computed,
    constant,
    input,   ///< A tensor from outside the step, or a random one that it has drawn.
    uneven,  ///< Its size depends on the data, so only LibTorch handles it, and always whole.
  };

  Role role = Role::computed;
  Index bytes = 0;
  c10::Device device = c10::kCPU;
  /// What a write in place changed to make this value. They share their memory, so all readers of that one come first.
  std::size_t previous = none;
  at::Tensor contents{};       ///< Of a constant.
  std::optional<Link> link{};  ///< For a constant of one element that is set anew in each step.
  std::size_t origin = none;   ///< The call of the step's code that gave rise to a constant.
};

enum class Phase : std::uint8_t { forward, backward };

struct Node {
  enum class Kind : std::uint8_t { library, map, copy, reduce, update, product, routine };

  Kind kind = Kind::library;
  Phase phase = Phase::forward;
  std::string_view name{};     ///< Of the operation that it is, or is a part of.
  std::size_t origin = none;   ///< The call of the step's code that gave rise to it, even in backward.
  std::vector<View> reads{};   ///< An invocation's arguments are indices into these,
  std::vector<View> writes{};  ///< and its results into these.

  // For `library`.
  std::optional<Invocation> invocation{};
  std::vector<std::pair<std::size_t, Link>> links{};  ///< Arguments that are set anew in each step.
  bool is_guard = false;                              ///< Its result is a truth value that must stay as it was.

  Loop loop{};                  ///< For `map`, `copy`, `reduce` and `update`.
  Routine routine{};            ///< For `routine`.
  std::size_t gradient = none;  ///< For `update`, which reads that gradient and changes the input that it reads second.

  [[nodiscard]] bool is_loop() const { return kind >= Kind::map && kind <= Kind::update; }

  /// Its name without the underscore of an operation in place, which shares its rule with the plain one.
  [[nodiscard]] std::string_view rule_name() const {
    return name.substr(0, name.size() - (name.ends_with('_') ? 1 : 0));
  }

  [[nodiscard]] std::optional<Link> link_of(std::size_t argument) const {
    const auto found = std::ranges::find(links, argument, &std::pair<std::size_t, Link>::first);
    return found != links.end() ? std::optional{found->second} : std::nullopt;
  }
};

/// What is left for one of the step's tensors after it.
struct Effect {
  std::size_t handle = none;
  View view;
  std::size_t input = none;  ///< Its index among the inputs, unless it is a leaf that the step has made.

  friend bool operator==(const Effect&, const Effect&) = default;
};

struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<std::size_t> inputs;  ///< The value of each tensor from outside,
  std::vector<std::size_t> drawn;   ///< of each random one,
  std::size_t seed = none;          ///< and of the loss's gradient.
  std::vector<View> outputs;
  std::vector<std::size_t> settled;  ///< The handles of the tensors whose whole memory the last outputs are.
  std::vector<Effect> changes;       ///< New contents.
  std::vector<Effect> gradients;     ///< Each is the whole of a value that is nothing else.

  std::size_t add(Value value) {
    values.push_back(std::move(value));
    return values.size() - 1;
  }

  /// The first of the values that share this one's memory.
  [[nodiscard]] std::size_t memory_of(std::size_t value) const {
    while (values[value].previous != none) value = values[value].previous;
    return value;
  }

  [[nodiscard]] bool is_whole(const View& view) const {
    return view.offset == 0 && view.numel() * view.item_bytes() == values[view.value].bytes && view.is_dense();
  }

  /// Calls `visit` with each view that is handed out.
  void for_each_result(auto&& visit) {
    for (View& view : outputs) visit(view);
    for (Effect& change : changes) visit(change.view);
    for (Effect& gradient : gradients) visit(gradient.view);
  }

  /// Calls `visit` with each value that a node needs.
  void for_each_need(const Node& node, auto&& visit) const {
    for (const View& view : node.reads) visit(view.value);
    for (const View& view : node.writes) {
      if (const std::size_t previous = values[view.value].previous; previous != none) visit(previous);
    }
  }
};

}  // namespace fulmen::detail::graph

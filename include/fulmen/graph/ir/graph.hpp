#pragma once

// A segment of a step as a list of nodes, each of which reads values and makes new ones. No value changes once it is
// made.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fulmen/graph/ir/invocation.hpp>
#include <fulmen/graph/ir/primitive.hpp>
#include <fulmen/graph/ir/view.hpp>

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
    input,       ///< A tensor from outside the step, as it was when the step's code used it.
    live_input,  ///< The same as it is now, which is what backward reads.
    drawn,       ///< Random numbers that the step has drawn.
    kept,        ///< What an earlier segment has computed.
    seed,        ///< The gradient of the loss.
  };

  Role role = Role::computed;
  Size bytes = 0;
  c10::Device device = c10::kCPU;
  std::size_t index = none;  ///< Among the step's inputs, draws or kept values.
  /// The value that a write in place changed to make this one. The two share their memory, so all readers of the
  /// earlier come first.
  std::size_t previous = none;
  bool is_saved = false;           ///< Autograd has saved this live input, and would throw if it had changed since.
  bool is_uninitialized = false;   ///< It is memory to write to, and no node makes it.
  bool is_data_dependent = false;  ///< Its size depends on values, so only LibTorch handles it, and always whole.

  // For a constant.
  at::Tensor contents{};
  std::optional<Link> link{};   ///< If it is one number that follows one of the step's,
  std::optional<Size> count{};  ///< or a size.
  std::size_t origin = none;    ///< The call of the step's code that gave rise to it.
};

enum class Phase : std::uint8_t { forward, backward };

struct Node {
  Primitive primitive = Primitive::call;
  Phase phase = Phase::forward;
  std::string_view name{};     ///< Of LibTorch's operation that it is, or is a part of.
  std::size_t origin = none;   ///< The call of the step's code that gave rise to it, even in backward.
  std::vector<View> reads{};   ///< An invocation's arguments are indices into these,
  std::vector<View> writes{};  ///< and its results into these.

  // For `call`.
  std::optional<Invocation> invocation{};
  std::vector<std::pair<std::size_t, Link>> links{};  ///< Arguments that are set anew in each step.
  bool is_assertion = false;                          ///< Its result is a truth value that must stay as it was.
  bool has_one_result = false;                        ///< Only its first result is used. `remove_dead_code` sets it.
  bool draws = false;                                 ///< It moves a generator on.

  IndexOptions indices{};       ///< For the indexing primitives.
  std::size_t row_dims = 0;     ///< For a product of windows: how many of the first dimensions count its rows.
  std::size_t gradient = none;  ///< For `update`: its place in the graph's gradients.

  [[nodiscard]] Form form() const { return info_of(primitive).form; }

  /// The type in which it computes.
  [[nodiscard]] c10::ScalarType type() const {
    return form() == Form::comparison || writes.empty() ? reads.front().type : writes.front().type;
  }

  [[nodiscard]] std::optional<Link> link_of(std::size_t argument) const {
    const auto found = std::ranges::find(links, argument, &std::pair<std::size_t, Link>::first);
    return found != links.end() ? std::optional{found->second} : std::nullopt;
  }
};

/// What backward leaves for one of the step's tensors.
struct Gradient {
  std::size_t handle = none;  ///< Of that tensor.
  View view;                  ///< The whole of a value that serves nothing else.
  std::size_t input = none;   ///< The tensor's place among the inputs, unless it is a leaf that the step has made.

  friend bool operator==(const Gradient&, const Gradient&) = default;
};

/// A value that is held in another order than LibTorch would hold it. The two views have the same sizes.
struct Rearrangement {
  View usual;  ///< The whole of the value.
  View actual;
};

struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<View> outputs;         ///< They are copied out.
  std::vector<std::size_t> settled;  ///< The handles of the tensors whose whole memory the last outputs are.
  std::vector<View> kept;            ///< Their values stay where they are, for later segments or the host.
  std::size_t wanted = 0;            ///< So many of the last of those are for the host.
  std::vector<Gradient> gradients;

  std::size_t add(Value value) {
    values.push_back(std::move(value));
    return values.size() - 1;
  }

  /// Whether a view covers each byte of its value once.
  [[nodiscard]] bool is_whole(const View& view) const {
    return view.offset == 0 && view.numel() * view.item_bytes() == values[view.value].bytes && view.is_dense();
  }

  /// For each value, the first of those that share its memory.
  [[nodiscard]] std::vector<std::size_t> memories() const {
    std::vector<std::size_t> first(values.size(), none);
    for (std::size_t value = 0; value < values.size(); ++value) {
      std::size_t root = value;
      while (first[root] == none && values[root].previous != none) root = values[root].previous;
      first[value] = first[root] != none ? first[root] : root;
    }
    return first;
  }

  /// Calls `visit` with each value that a node needs.
  void for_each_need(const Node& node, auto&& visit) const {
    for (const View& view : node.reads) visit(view.value);
    for (const View& view : node.writes) {
      if (const std::size_t previous = values[view.value].previous; previous != none) visit(previous);
    }
  }
};

/// Calls `visit` with each view that a graph hands out.
void for_each_result(auto& graph, auto&& visit) {
  for (auto& view : graph.outputs) visit(view);
  for (auto& view : graph.kept) visit(view);
  for (auto& gradient : graph.gradients) visit(gradient.view);
}

}  // namespace fulmen::detail::graph

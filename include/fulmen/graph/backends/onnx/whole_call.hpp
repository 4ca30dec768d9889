#pragma once

#include <vector>

#include <fulmen/graph/backends/onnx/views.hpp>
#include <fulmen/graph/ops/complex.hpp>

namespace fulmen::detail::graph::onnx {

using Wires = std::vector<Wire>;

/// ONNX does little with bools, so they become 0 and 1.
inline Wire as_number(const Wire& wire) { return wire.type == c10::kBool ? wire.cast(c10::kInt) : wire; }

/// Complex numbers have a last dimension for their two parts.
inline View as_real(const View& view) { return c10::isComplexType(view.type) ? ops::pairs_of(view) : view; }

/// One of LibTorch's operations that is exported whole.
class WholeCall : public NamedArguments {
 public:
  WholeCall(Draft& draft, Values& values, const Node& call) : NamedArguments{call}, draft{draft}, values_{values} {}

  Draft& draft;

  [[nodiscard]] const View& result() const { return node.writes.front(); }

  /// A tensor or a number, in the type of the result.
  [[nodiscard]] Wire operator[](Name name) const { return as_number(as(name, result().type)); }
  [[nodiscard]] Wire as(Name name, c10::ScalarType type) const {
    if (is_tensor(name)) return own(name).cast(type);
    return link(name) ? values_.linked(*link(name), type) : draft.number(option(name).toScalar(), type);
  }
  [[nodiscard]] Wire own(Name name) const { return values_.read(as_real(view(name))); }

  /// The tensors of a list, less the empty ones. An undefined one has no id.
  [[nodiscard]] Wires list(Name name) const {
    Wires wires;
    for (const View* each : views(name)) {
      if (each == nullptr || !each->is_empty()) wires.push_back(each == nullptr ? Wire{} : values_.read(*each));
    }
    return wires;
  }

 private:
  Values& values_;
};

using Op = const WholeCall&;
using Args = const NamedArguments&;

}  // namespace fulmen::detail::graph::onnx

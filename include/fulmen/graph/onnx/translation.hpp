#pragma once

// From a function to a draft that holds for one batch size.

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include <fulmen/graph/onnx/elementwise.hpp>
#include <fulmen/graph/onnx/layers.hpp>
#include <fulmen/graph/onnx/movement.hpp>
#include <fulmen/graph/passes/dead_code.hpp>
#include <fulmen/graph/record/follower.hpp>
#include <fulmen/graph/record/registration.hpp>
#include <fulmen/tensor/finite.hpp>

namespace fulmen::detail::graph::onnx {

using Tensors = std::vector<at::Tensor>;
using Forward = std::function<Tensors(const Tensors&)>;

inline Wires apply_rule(Op op, std::string_view name) {
  static const Rules rules = [] {
    Rules all;
    for (Rules some : {arithmetic(), activations(), predicates(), reductions(), layers(), movement()}) all.merge(some);
    return all;
  }();
  if (const auto rule = rules.find(name); rule != rules.end()) return rule->second(op);
  const auto namesake = namesakes().find(name);
  if (namesake == namesakes().end()) refuse("{} has no counterpart that fulmen knows", op.draft.origin);
  Wires operands;
  for (std::size_t i = 0; i < op.arguments(); ++i) operands.push_back(op[i]);
  return op.draft.add(namesake->second, operands, {});
}

inline void translate(const Node& node, Draft& draft, Values& values) {
  draft.origin = name_of(node.invocation->op);
  if (node.is_guard) refuse("{} hands a tensor's value to the host", draft.origin);
  const Wires results =
      has_out_argument(node.invocation->op) ? Wires{} : apply_rule({draft, values, node}, node.rule_name());
  if (results.empty()) refuse("{} has no counterpart for these arguments", draft.origin);
  for (std::size_t i = 0; i < node.writes.size(); ++i) {
    if (i < results.size()) {
      values.write(node.writes[i], results[i].cast(node.writes[i].type));
    } else {
      values.withhold(node.writes[i], fmt::format("result {} of {} has no counterpart", i, draft.origin));
    }
  }
}

/// Its writes to buffers are refused, and never made.
inline Graph trace(Follower& follower, const Forward& forward, const Tensors& inputs) {
  if (is_catching_calls()) refuse("it is called within a recorded step");
  if (register_with_libtorch() == nullptr) refuse("{}", cannot_register);
  const auto copies_of = [](Tensors tensors) {
    for (at::Tensor& tensor : tensors) tensor = tensor.clone();
    return tensors;
  };
  std::vector<const at::Tensor*> batch;
  for (const at::Tensor& input : inputs) batch.push_back(&input);
  follower.take_batch(batch);
  follower.begin({}, /*may_learn=*/true);
  const Tensors outputs = [&] {
    const CatchingCalls listening = follower.listen();
    return copies_of(forward(copies_of(inputs)));  // placeholders, so that views of them are followed too
  }();
  if (outputs.empty()) refuse("the function returns no tensor");
  Ending ending;
  for (const at::Tensor& output : outputs) {
    const Placeholder* placeholder = follower.placeholder_behind(output);
    if (placeholder == nullptr) refuse("{}", follower.reason().value_or("a result depends on no input"));
    ending.outputs.push_back(placeholder->handle());
  }
  std::optional<Graph> graph = follower.end(ending) ? follower.trace(ending) : std::nullopt;
  if (!graph) refuse("{}", *follower.reason());
  for (const auto& call : follower.step().path) {
    if (!call->draws.empty())
      refuse("{} draws random numbers. Call eval() on the module, or take the noise as an input", name_of(*call->op));
    if (!call->written.empty())
      refuse("{} changes a buffer. Call eval() on the module, or take the state as an input and return the next",
             name_of(*call->op));
  }
  if (!ending.held.empty())
    refuse("the function keeps a tensor for its next call. Take the state as an input, and return the next");
  return *std::move(graph);
}

inline Draft draft_of(const Forward& forward, const Tensors& inputs) {
  Follower follower;
  const auto leave_real_tensors = c10::make_scope_exit([&] { follower.abandon(); });
  Graph graph = trace(follower, forward, inputs);
  Draft draft;
  for (const Value& value : graph.values) draft.computed_bytes += value.role == Value::Role::computed ? value.bytes : 0;
  remove_dead_code(graph);

  Values values{graph, draft};
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const Input& input = follower.step().inputs.all()[i];
    if (i >= inputs.size()) {
      if (looks_ruined(input.tensor)) refuse("its weight of shape {} is not finite", input.tensor.sizes().vec());
      values.fix(graph.inputs[i], input.data());
      continue;
    }
    draft.inputs.push_back({draft.wires++, inputs[i].scalar_type(), inputs[i].sizes().vec()});
    values.write(View::of(inputs[i], graph.inputs[i]), {&draft, draft.inputs.back().id, inputs[i].scalar_type()});
  }
  for (std::size_t i = 0; i < graph.values.size(); ++i) {
    if (graph.values[i].role == Value::Role::constant) values.fix(i, graph.values[i].contents.const_data_ptr());
  }
  for (const Node& node : graph.nodes) translate(node, draft, values);
  for (const View& output : graph.outputs) {
    draft.outputs.push_back(
        {values.read(output).then("Identity").id, output.type, {output.sizes.begin(), output.sizes.end()}});
  }
  return draft;
}

}  // namespace fulmen::detail::graph::onnx

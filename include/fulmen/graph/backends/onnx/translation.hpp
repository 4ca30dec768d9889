#pragma once

// From a function to a draft that holds for one batch size.

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include <fulmen/graph/backends/onnx/backend.hpp>
#include <fulmen/graph/ir/verify.hpp>
#include <fulmen/graph/passes/dead_code.hpp>
#include <fulmen/graph/passes/decompose.hpp>
#include <fulmen/graph/trace/recorder.hpp>
#include <fulmen/tensor/finite.hpp>

namespace fulmen::detail::graph::onnx {

using Tensors = std::vector<at::Tensor>;
using Forward = std::function<Tensors(const Tensors&)>;

/// Whether each `equal` on a path is one of the two with which LibTorch's `MultiheadAttention` chooses among ways to
/// compute the same projections. Only there can a foreseen answer do no harm.
inline bool are_questions_of_attention(const Path& path) {
  for (std::size_t i = 0; i < path.size(); ++i) {
    if (!path[i]->is("equal")) continue;
    if (i + 2 >= path.size() || !path[i + 1]->is("equal") || !(path[i + 2]->is("t") || path[i + 2]->is("slice")) ||
        path[i]->arguments[1].tensors != path[i + 1]->arguments[0].tensors) {
      return false;
    }
    ++i;
  }
  return true;
}

/// Its writes to buffers are refused, and never made.
inline Graph trace(Recorder& recorder, const Forward& forward, const Tensors& inputs) {
  if (is_catching_calls()) refuse("it is called within a recorded step");
  if (register_with_libtorch() == nullptr) refuse("{}", cannot_register);
  const auto copies_of = [](Tensors tensors) {
    for (at::Tensor& tensor : tensors) tensor = tensor.clone();
    return tensors;
  };
  std::vector<const at::Tensor*> batch;
  for (const at::Tensor& input : inputs) batch.push_back(&input);
  recorder.step().inputs.begin(batch);
  recorder.begin({}, /*may_learn=*/true);
  const Tensors outputs = [&] {
    const CatchingCalls listening = recorder.listen();
    return copies_of(forward(copies_of(inputs)));  // placeholders, so that views of them are followed too
  }();
  if (outputs.empty()) refuse("the function returns no tensor");
  Ending ending;
  for (const at::Tensor& output : outputs) {
    const Placeholder* placeholder = recorder.placeholder_behind(output);
    if (placeholder == nullptr) refuse("a result depends on no input");
    ending.outputs.push_back(placeholder->handle());
  }
  recorder.end(ending);
  if (!are_questions_of_attention(recorder.step().path)) refuse("aten::equal hands a tensor's value to the host");
  for (const auto& call : recorder.step().path) {
    if (!call->draws.empty() || call->generator)
      refuse("{} draws random numbers. Call eval() on the module, or take the noise as an input", name_of(*call->op));
  }
  if (!ending.held.empty())
    refuse("the function keeps a tensor for its next call. Take the state as an input, and return the next");
  return recorder.learner().trace_ending(ending);
}

inline Draft draft_of(const Forward& forward, const Tensors& inputs) {
  Recorder recorder{{}};
  const auto leave_real_tensors = c10::make_scope_exit([&] { recorder.abandon(); });
  Graph graph = trace(recorder, forward, inputs);
  Draft draft;
  for (const Value& value : graph.values)
    draft.computed_bytes += value.role == Value::Role::computed ? value.bytes.value() : 0;
  remove_dead_code(graph);
  decompose<Onnx>(graph);
  remove_dead_code(graph);
  verify(graph);

  Values values{graph, draft};
  for (const at::Tensor& input : inputs)
    draft.inputs.push_back({draft.wires++, input.scalar_type(), input.sizes().vec()});
  for (std::size_t i = 0; i < graph.values.size(); ++i) {
    const Value& value = graph.values[i];
    if (value.role == Value::Role::constant) values.fix(i, value.contents.const_data_ptr());
    if (value.role != Value::Role::input) continue;
    if (value.index < inputs.size()) {
      values.write(View::of(inputs[value.index], i),
                   {&draft, draft.inputs[value.index].id, inputs[value.index].scalar_type()});
      continue;
    }
    const Input& weight = recorder.step().inputs.all()[value.index];
    if (looks_ruined(weight.tensor)) refuse("its weight of shape {} is not finite", weight.tensor.sizes().vec());
    values.fix(i, weight.data());
  }
  for (const Node& node : graph.nodes) Onnx::translate(node, draft, values);
  for (const View& output : graph.outputs) {
    draft.outputs.push_back({values.read(output).then("Identity").id, output.type, integers_of(output.sizes)});
  }
  return draft;
}

}  // namespace fulmen::detail::graph::onnx

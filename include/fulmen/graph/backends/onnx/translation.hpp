#pragma once

// From a function to a model: operators for each of its cases, and an `If` that chooses among them.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <fulmen/graph/backends/onnx/backend.hpp>
#include <fulmen/graph/backends/onnx/model.hpp>
#include <fulmen/graph/export/cases.hpp>
#include <fulmen/graph/export/decompose_fully.hpp>
#include <fulmen/graph/ir/verify.hpp>

namespace fulmen::detail::graph::onnx {

class Translation {
 public:
  Draft draft;
  std::vector<Port> inputs, outputs;  ///< They have no names yet.

  explicit Translation(FreeFunction& function) : function_{function} {
    add_inputs();
    std::vector<Operator> first = std::exchange(draft.operators, {});
    const Cases cases{function, [&](Case& own) { translate(own); }};
    for (const View& view : cases.all[0]->graph.outputs)
      outputs.push_back({{}, "", shape_of(cases, outputs.size(), view)});
    Branch all = checked(*cases.all[0]);
    for (std::size_t i = 1; i < cases.all.size(); ++i) all = chosen(*cases.all[i], *cases.all[0], std::move(all));
    std::ranges::move(all.operators, std::back_inserter(first));
    draft.operators = std::move(first);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].wire = all.results[i];
  }

 private:
  void add_inputs() {
    draft.origin = "the inputs' sizes";
    dims_.resize(function_.names.size());
    for (std::size_t i = 0; i < function_.examples.size(); ++i) {
      const at::Tensor& example = function_.examples[i];
      Port& port = inputs.emplace_back(Port{{&draft, draft.wires++, example.scalar_type()}, ""});
      for (Index d = 0; const std::size_t free : function_.dims[i]) {
        port.sizes.emplace_back(example.size(d++));
        if (free == none) continue;
        port.sizes.back() = function_.names[free];
        if (dims_[free].id == none)
          dims_[free] = port.wire.then("Shape", {}, {{"start", d - 1}, {"end", d}}).typed(c10::kLong);
      }
    }
  }

  /// Starts an empty list of operators, whose sizes are in this case's symbols.
  void begin(Case& own) {
    draft.operators.clear();
    draft.use_symbols([&](std::size_t symbol) {
      const std::size_t d = own.dim_of(symbol);
      return d != none ? dims_[d] : draft.size(own.formulas[symbol]);
    });
  }

  void translate(Case& own) {
    Graph& graph = own.graph;
    decompose_fully(graph, target_of<Onnx>);
    verify(graph);

    begin(own);
    Values values{graph, draft, own.numbers};
    for (std::size_t i = 0; i < graph.values.size(); ++i) {
      const Value& value = graph.values[i];
      if (value.role == Value::Role::constant) values.fix(i, value.contents.const_data_ptr());
      if (value.role != Value::Role::input) continue;
      if (value.index >= inputs.size()) {
        values.fix(i, own.recording().weight(value.index).data());
        continue;
      }
      View view = own.recording().step().path[value.index]->inputs[0];
      view.value = i;
      values.write(view, inputs[value.index].wire);
    }
    for (const Node& node : graph.nodes) Onnx::translate(node, draft, values);
    Branch branch;
    for (const View& output : graph.outputs) {
      if (c10::isComplexType(output.type)) refuse("a result is complex. Return view_as_real of it");
      const Wire result = output.is_empty() ? draft.number(0, output.type).expanded(output.sizes) : values.read(output);
      branch.results.push_back(result.then("Identity"));
    }
    branch.operators = std::exchange(draft.operators, {});
    branches_[&own] = std::move(branch);
  }

  /// The test of whether a case serves the inputs' sizes. Empty if it serves all.
  std::optional<Wire> condition_of(Case& own) {
    std::optional<Wire> all;
    const auto require = [&](const Wire& truth) { all = all ? all->then("And", {truth}) : truth; };
    for (std::size_t d = 0; d < dims_.size(); ++d) {
      if (own.dims[d].is_constant()) require(compared(dims_[d], "Equal", draft.size(own.dims[d])));
    }
    for (const Guard& guard : own.guards) {
      const char* const order = guard.answer ? "Less" : "GreaterOrEqual";
      const char* const test = guard.test == Guard::Test::is_zero ? "Equal" : order;
      require(compared(draft.size(guard.size), test, draft.size(0)));
    }
    return all;
  }

  /// A case's branch that fails for sizes which it does not serve. ONNX has no assertion, so an index that is out of
  /// range stands in for one.
  Branch checked(Case& own) {
    Branch branch = std::move(branches_.at(&own));
    begin(own);
    draft.origin = "the function was not exported for these sizes";
    const std::optional<Wire> condition = condition_of(own);
    if (!condition) return branch;
    const Wire index = condition->then("Not").cast(c10::kLong).then("Squeeze");
    std::ranges::move(branch.operators, std::back_inserter(draft.operators));
    for (Wire& result : branch.results) result = result.unsqueezed({0}).then("Gather", {index});
    return {std::exchange(draft.operators, {}), branch.results};
  }

  /// A result that has lost a dimension of size 1, as by `squeeze()`, gets it back.
  Branch shaped_like(Case& own, Case& general) {
    Branch branch = std::move(branches_.at(&own));
    begin(general);
    draft.operators = std::move(branch.operators);
    for (std::size_t i = 0; i < branch.results.size(); ++i) {
      const View& view = own.graph.outputs[i];
      const View& usual = general.graph.outputs[i];
      if (view.dim() != usual.dim()) branch.results[i] = branch.results[i].reshaped(usual.sizes);
    }
    return {std::exchange(draft.operators, {}), branch.results};
  }

  /// An `If` that takes a case's branch where its condition holds.
  Branch chosen(Case& own, Case& general, Branch otherwise) {
    Branch branch = shaped_like(own, general);
    begin(own);
    draft.origin = "the choice by sizes";
    Wires results =
        draft.add("If", {condition_of(own).value_or(draft.number(true, c10::kBool))}, {}, branch.results.size());
    for (std::size_t i = 0; i < results.size(); ++i) results[i].type = branch.results[i].type;
    draft.operators.back().branches = {std::move(branch), std::move(otherwise)};
    return {std::exchange(draft.operators, {}), results};
  }

  /// What holds for an output's sizes in all cases.
  [[nodiscard]] std::vector<std::variant<Index, std::string>> shape_of(const Cases& cases, std::size_t index,
                                                                       const View& usual) const {
    Case& general = *cases.all[0];
    std::vector<std::variant<Index, std::string>> shape;
    for (const auto& own : cases.all) {
      own->bind(own->point);
      general.bind(own->point);
      const std::vector<View>& results = own->graph.outputs;
      if (results.size() != general.graph.outputs.size() || results[index].type != usual.type ||
          (results[index].dim() != usual.dim() && results[index].numel().value() != usual.numel().value())) {
        refuse("the number, types or dimensions of its results depend on its sizes");
      }
    }
    for (std::size_t d = 0; d < usual.dim(); ++d) {
      const Size& size = usual.sizes[d];
      const auto free = static_cast<std::size_t>(
          std::ranges::find_if(general.dims, [&](const Size& each) { return each.is_same(size); }) -
          general.dims.begin());
      const bool agree = std::ranges::all_of(cases.all, [&](const auto& own) {
        const View& view = own->graph.outputs[index];
        return view.dim() != usual.dim() || view.sizes[d].is_same(free < dims_.size() ? own->dims[free] : size);
      });
      shape.emplace_back(agree && free < dims_.size() ? function_.names[free] : "");
      if (agree && size.is_constant()) shape.back() = size.value();
    }
    return shape;
  }

  FreeFunction& function_;
  Wires dims_;
  std::unordered_map<const Case*, Branch> branches_;
};

}  // namespace fulmen::detail::graph::onnx

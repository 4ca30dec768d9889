#pragma once

// A recording as calls of kernels, each with its place in the scratch memory.

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ops/ones.h>

#include <fulmen/graph/backends/c/backend.hpp>
#include <fulmen/graph/backends/c/draws.hpp>
#include <fulmen/graph/backends/c/files.hpp>
#include <fulmen/graph/backends/c/indexing.hpp>
#include <fulmen/graph/backends/c/scratch.hpp>
#include <fulmen/graph/export/recording.hpp>

namespace fulmen::detail::graph::c {

/// An array that the file's caller provides. It lies as the tensor does.
struct CallerArray {
  std::string name;
  at::Tensor tensor;
  bool is_used = false;
};

class Program {
 public:
  Graph graph;
  Code code;  ///< The calls. They find the scratch memory as `work`.
  Scratch scratch;

  /// Each tensor that the recording has read and that lies in none of `outside` becomes a constant. A call that meets
  /// a bad index is followed by the statement `failure`.
  Program(Graph traced, Recording& recording, Files& files, std::span<CallerArray> outside, std::string_view failure)
      : graph{std::move(traced)}, files_{files} {
    for (const auto& call : recording.step().path) {
      for (const Draw& draw : call->draws) draws_.push_back(&draw.invocation());
    }
    for (std::size_t value = 0; value < graph.values.size(); ++value) find_source(value, recording, outside);
    lower(graph);
    regions_ = graph.memories();
    write_kernels();
    std::vector<std::size_t> last_kernel(regions_.size());
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      for (const Kernel::Parameter& each : kernels_[i].parameters) {
        if (each.region != none) last_kernel[each.region] = i;
      }
    }
    for_each_result(graph, [&](const View& view) { last_kernel[regions_[view.value]] = none; });
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      call(kernels_[i], failure);
      for (const Kernel::Parameter& each : kernels_[i].parameters) {
        if (each.region != none && last_kernel[each.region] == i) scratch.release(each.region);
      }
    }
  }

  /// For a kernel that comes after those of the graph.
  [[nodiscard]] Kernel kernel(std::string kind) const { return {std::move(kind), graph, regions_}; }

  void call(const Kernel& kernel, std::string_view failure = {}) {
    std::vector<std::string> arguments;
    arguments.reserve(kernel.parameters.size());
    for (const Kernel::Parameter& each : kernel.parameters)
      arguments.push_back(each.region == none ? each.argument : pointer_to(each.region, each.element, each.offset));
    const std::string text = fmt::format("{}({})", files_.function(kernel), fmt::join(arguments, ", "));
    code.line("{}{}", kernel.checks ? fmt::format("if ({}) {}", text, failure) : text + ';',
              kernel.comment.empty() ? "" : " /* " + kernel.comment + " */");
  }

  /// To one of the graph's results.
  std::string pointer_to(const View& view) { return pointer_to(regions_[view.value], view.type, view.offset.value()); }

  void copy_out(const std::string& target, const View& view) {
    if (!view.is_empty())
      code.line("memcpy({}, {}, {});", target, pointer_to(view), (view.numel() * view.item_bytes()).value());
  }

 private:
  /// Points an input at the caller's array in which it lies, or else turns it into a constant.
  void find_source(std::size_t index, const Recording& recording, std::span<CallerArray> outside) {
    Value& value = graph.values[index];
    if (value.role == Value::Role::seed) {
      value.role = Value::Role::constant;
      value.contents = at::ones({1}, graph.outputs[0].type);
    }
    if (value.role != Value::Role::input && value.role != Value::Role::live_input) return;
    const Input& input = value.index < recording.inputs().size() ? recording.step().inputs.all()[value.index]
                                                                 : recording.weight(value.index);
    const auto home = std::ranges::find_if(
        outside, [&](const CallerArray& each) { return Extent::of(each.tensor).overlaps(input.extent); });
    if (home != outside.end()) {
      const Extent whole = Extent::of(home->tensor);
      if (input.extent.data < whole.data || input.extent.data + input.extent.bytes > whole.data + whole.bytes)
        refuse("it uses a tensor that shares its memory with several weights");
      outside_[index] = {&*home, input.extent.data - whole.data};
      return;
    }
    const c10::ScalarType type = c10::toRealValueType(input.tensor.scalar_type());
    value.role = Value::Role::constant;
    value.contents = View{none, type, {value.bytes / static_cast<Index>(c10::elementSize(type))}, {1}}
                         .over(borrowed_storage(input.data(), value.bytes.value(), c10::kCPU))
                         .clone();
  }

  std::string pointer_to(std::size_t region, c10::ScalarType type, Index offset) {
    const Value& value = graph.values[region];
    const auto item_bytes = static_cast<Index>(c10::elementSize(type));
    std::string array;
    if (const auto found = outside_.find(region); found != outside_.end()) {
      const auto [home, first_byte] = found->second;
      if (home->tensor.scalar_type() != type) refuse("it reads a tensor's bytes as another type");
      home->is_used = true;
      array = home->name;
      offset += first_byte / item_bytes;
    } else if (value.role == Value::Role::constant) {
      std::string& known = arrays_[{region, type}];
      if (known.empty())
        known = files_.array(View{none, type, {value.bytes / item_bytes}, {1}}.over(value.contents.storage()));
      array = known;
    } else {
      array = fmt::format("work->{}", type_of(type).plural);
      offset += scratch.take(region, type, value.bytes.value() / item_bytes);
    }
    return offset == 0 ? array : fmt::format("{} + {}", array, offset);
  }

  static std::string kind_of(Form form) {
    if (is_product(form)) return "product";
    if (form == Form::reduction) return "reduce";
    return form == Form::indexing ? "index" : "map";
  }

  void write_kernels() {
    std::vector<std::size_t> last_node(regions_.size());
    for (std::size_t i = 0; i < graph.nodes.size(); ++i)
      graph.for_each_need(graph.nodes[i], [&](std::size_t value) { last_node[value] = i; });
    for_each_result(graph, [&](const View& view) { last_node[view.value] = none; });
    std::vector<bool> is_shared(regions_.size());  // by several values
    for (const Node& node : graph.nodes) {
      const std::size_t value = node.writes[0].value;
      if (regions_[value] != value) is_shared[regions_[value]] = true;
    }
    for (std::size_t first = 0, end = 0; first < graph.nodes.size(); first = end) {
      const Node& node = graph.nodes[first];
      ElementLoop loop{regions_};
      while (end < graph.nodes.size() && loop.join(graph.nodes[end])) ++end;
      const bool is_loop = end > first;
      end += is_loop ? 0 : 1;
      std::vector<std::string_view> names;
      for (const Node& each : std::span{graph.nodes}.subspan(first, end - first)) {
        if (std::ranges::count(names, each.name) == 0) names.push_back(each.name);
        for (const View& view : each.reads) draw_once(view);
      }
      Kernel& own = kernels_.emplace_back(kernel(kind_of(node.form())));
      own.comment = fmt::format("{}: {}", fmt::join(names, ", "), node.writes[0].sizes.values());
      if (is_loop) {
        loop.write(own, [&](std::size_t value) { return last_node[value] >= end || is_shared[regions_[value]]; });
        continue;
      }
      own.will_write(node.writes[0]);
      if (is_product(node.form())) Product{node}.write(own);
      if (node.form() == Form::reduction) write_reduction(own, node);
      if (node.form() == Form::indexing) write_indexing(own, node);
    }
  }

  /// Adds the kernel that draws a view's random numbers, before their first reader.
  void draw_once(const View& view) {
    const Value& value = graph.values[view.value];
    if (value.role != Value::Role::drawn || draws_[value.index] == nullptr) return;
    write_draw(kernels_.emplace_back(kernel("draw")), *std::exchange(draws_[value.index], nullptr),
               {view.value, view.type, {value.bytes / view.item_bytes()}, {1}});
  }

  Files& files_;
  std::vector<const Invocation*> draws_;
  std::map<std::size_t, std::pair<CallerArray*, Index>> outside_;  // by value, with its first byte
  std::map<std::pair<std::size_t, c10::ScalarType>, std::string> arrays_;
  std::vector<std::size_t> regions_;
  std::vector<Kernel> kernels_;
};

}  // namespace fulmen::detail::graph::c

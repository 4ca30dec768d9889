#pragma once

// A draft as ONNX's own message, which its checker has accepted.

#include <algorithm>
#include <cstddef>
#include <exception>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

// ONNX's builds define these by default, and its headers do not.
#ifndef ONNX_NAMESPACE
#define ONNX_NAMESPACE onnx
#endif
#ifndef ONNX_ML
#define ONNX_ML 1  // NOLINT(*-macro-to-enum)
#endif
#include <onnx/checker.h>
#include <onnx/onnx_pb.h>

#include <fulmen/graph/backends/onnx/draft.hpp>
#include <fulmen/graph/ir/refusal.hpp>

namespace fulmen::detail::graph::onnx {

namespace proto = ::ONNX_NAMESPACE;

inline proto::TensorProto::DataType element_type(c10::ScalarType type) {
  static const std::map<c10::ScalarType, proto::TensorProto::DataType> known{
      {c10::kFloat, proto::TensorProto::FLOAT}, {c10::kDouble, proto::TensorProto::DOUBLE},
      {c10::kLong, proto::TensorProto::INT64},  {c10::kInt, proto::TensorProto::INT32},
      {c10::kByte, proto::TensorProto::UINT8},  {c10::kBool, proto::TensorProto::BOOL}};
  if (!known.contains(type))
    refuse("the function uses {}. Export it in float32, with autocast off", c10::toString(type));
  return known.at(type);
}

struct AttributeWriter {
  proto::AttributeProto& attribute;

  void operator()(Index value) const {
    attribute.set_type(proto::AttributeProto::INT);
    attribute.set_i(value);
  }
  void operator()(c10::ScalarType type) const { (*this)(Index{element_type(type)}); }
  void operator()(float value) const {
    attribute.set_type(proto::AttributeProto::FLOAT);
    attribute.set_f(value);
  }
  void operator()(const Integers& values) const {
    attribute.set_type(proto::AttributeProto::INTS);
    for (const Index value : values) attribute.add_ints(value);
  }
  void operator()(const std::string& value) const {
    attribute.set_type(proto::AttributeProto::STRING);
    attribute.set_s(value);
  }
};

/// An input or an output of the file.
struct Port {
  Wire wire;
  std::string name;
  std::vector<std::variant<Index, std::string>> sizes{};  ///< One that varies has a name, which may be empty.
};

class ModelWriter {
 public:
  ModelWriter(const Draft& draft, const std::vector<Port>& inputs, const std::vector<Port>& outputs) {
    model_.set_ir_version(8);  // the one that came with this set of operators
    model_.add_opset_import()->set_version(18);
    model_.set_producer_name("fulmen");
    proto::GraphProto& graph = *model_.mutable_graph();
    graph.set_name("forward");
    for (const Port& port : inputs) add_port(*graph.add_input(), port);
    for (const Port& port : outputs) add_port(*graph.add_output(), port);
    for (const Operator& each : draft.operators) add_operator(*graph.add_node(), each);
    for (const Draft::Constant& constant : draft.constants) {
      if (used_.contains(constant.id)) add_constant(*graph.add_initializer(), constant);
    }
  }

  [[nodiscard]] std::string bytes() const {
    if (std::cmp_greater(model_.ByteSizeLong(), std::numeric_limits<int>::max()))
      refuse("its weights exceed the 2 GiB of one ONNX file");
    try {
      proto::checker::check_model(model_, /*full_check=*/true);
    } catch (const std::exception& error) {
      refuse("ONNX's checker says: {}", error.what());
    }
    return model_.SerializeAsString();
  }

 private:
  [[nodiscard]] std::string name_of(std::size_t wire) const {
    if (wire == none) return "";
    return port_names_.contains(wire) ? port_names_.at(wire) : fmt::format("{}{}", prefix_, wire);
  }

  void add_port(proto::ValueInfoProto& info, const Port& port) {
    info.set_name(port_names_[port.wire.id] = port.name);
    prefix_.resize(std::max(prefix_.size(), std::min(port.name.find_first_not_of('%'), port.name.size()) + 1), '%');
    auto& tensor = *info.mutable_type()->mutable_tensor_type();
    tensor.set_elem_type(element_type(port.wire.type));
    auto& shape = *tensor.mutable_shape();
    for (const auto& size : port.sizes) {
      auto& dimension = *shape.add_dim();
      const auto* const name = std::get_if<std::string>(&size);
      if (name == nullptr) dimension.set_dim_value(std::get<Index>(size));
      if (name != nullptr && !name->empty()) dimension.set_dim_param(*name);
    }
  }

  void add_constant(proto::TensorProto& tensor, const Draft::Constant& constant) const {
    tensor.set_name(name_of(constant.id));
    tensor.set_data_type(element_type(constant.contents.scalar_type()));
    for (const Index size : constant.contents.sizes()) tensor.add_dims(size);
    tensor.set_raw_data(std::string{Draft::bytes_of(constant.contents)});
  }

  // NOLINTBEGIN(misc-no-recursion): a branch holds operators
  void add_branch(proto::AttributeProto& attribute, const std::string& name, const Branch& branch) {
    attribute.set_name(name);
    attribute.set_type(proto::AttributeProto::GRAPH);
    proto::GraphProto& graph = *attribute.mutable_g();
    graph.set_name(name);
    for (const Operator& each : branch.operators) add_operator(*graph.add_node(), each);
    for (const Wire& result : branch.results) {
      proto::ValueInfoProto& info = *graph.add_output();
      info.set_name(name_of(result.id));
      info.mutable_type()->mutable_tensor_type()->set_elem_type(element_type(result.type));
    }
  }

  void add_operator(proto::NodeProto& node, const Operator& given) {
    used_.insert(given.inputs.begin(), given.inputs.end());
    for (std::size_t i = 0; i < given.branches.size(); ++i)
      add_branch(*node.add_attribute(), i == 0 ? "then_branch" : "else_branch", given.branches[i]);
    node.set_op_type(given.type);
    // So that errors name LibTorch's operation.
    node.set_name(fmt::format("{} {}", given.origin, given.outputs.front()));
    for (const std::size_t wire : given.inputs) node.add_input(name_of(wire));
    for (const std::size_t wire : given.outputs) node.add_output(name_of(wire));
    for (const auto& [name, value] : given.attributes) {
      proto::AttributeProto& attribute = *node.add_attribute();
      attribute.set_name(name);
      std::visit(AttributeWriter{attribute}, value);
    }
  }

  // NOLINTEND(misc-no-recursion)

  proto::ModelProto model_;
  std::string prefix_ = "%";  // no port's name begins with it
  std::set<std::size_t> used_;
  std::map<std::size_t, std::string> port_names_;
};

}  // namespace fulmen::detail::graph::onnx

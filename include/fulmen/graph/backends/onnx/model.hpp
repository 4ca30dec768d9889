#pragma once

// A draft as ONNX's own message, which its checker has accepted.

#include <cstddef>
#include <exception>
#include <limits>
#include <map>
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

class ModelWriter {
 public:
  explicit ModelWriter(const Draft& draft) {
    model_.set_ir_version(8);  // the one that came with this set of operators
    model_.add_opset_import()->set_version(18);
    model_.set_producer_name("fulmen");
    proto::GraphProto& graph = *model_.mutable_graph();
    graph.set_name("forward");
    for (std::size_t i = 0; i < draft.inputs.size(); ++i) add_port(*graph.add_input(), "input", draft.inputs, i);
    for (std::size_t i = 0; i < draft.outputs.size(); ++i) add_port(*graph.add_output(), "output", draft.outputs, i);
    for (const Draft::Constant& constant : draft.constants) add_constant(*graph.add_initializer(), constant);
    for (const Draft::Operator& each : draft.operators) add_operator(*graph.add_node(), each);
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
    return port_names_.contains(wire) ? port_names_.at(wire) : fmt::format("t{}", wire);
  }

  void add_port(proto::ValueInfoProto& info, const std::string& noun, const std::vector<Draft::Port>& ports,
                std::size_t index) {
    const Draft::Port& port = ports[index];
    info.set_name(port_names_[port.id] = ports.size() == 1 ? noun : fmt::format("{}_{}", noun, index));
    auto& tensor = *info.mutable_type()->mutable_tensor_type();
    tensor.set_elem_type(element_type(port.type));
    auto& shape = *tensor.mutable_shape();
    for (const Index size : port.sizes) {
      auto& dimension = *shape.add_dim();
      if (size == Draft::batch) dimension.set_dim_param("batch");
      if (size >= 0) dimension.set_dim_value(size);
    }
  }

  void add_constant(proto::TensorProto& tensor, const Draft::Constant& constant) const {
    tensor.set_name(name_of(constant.id));
    tensor.set_data_type(element_type(constant.contents.scalar_type()));
    for (const Index size : constant.contents.sizes()) tensor.add_dims(size);
    tensor.set_raw_data(
        std::string{static_cast<const char*>(constant.contents.const_data_ptr()), constant.contents.nbytes()});
  }

  void add_operator(proto::NodeProto& node, const Draft::Operator& given) const {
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

  proto::ModelProto model_;
  std::map<std::size_t, std::string> port_names_;
};

}  // namespace fulmen::detail::graph::onnx

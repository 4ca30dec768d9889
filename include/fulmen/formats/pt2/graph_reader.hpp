#pragma once

// From a graph's JSON to its program.

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <range/v3/view/reverse.hpp>

#include <fulmen/formats/pt2/archive.hpp>
#include <fulmen/formats/pt2/program.hpp>

namespace fulmen::detail::pt2 {

class GraphReader {
 public:
  std::vector<Node> nodes;
  std::size_t slots = 0;
  // What the calls that have a mode were told in Python.
  bool has_training_call = false;
  bool has_eval_call = false;

  /// Gives a name a new slot.
  std::size_t define(const std::string& name) { return scope_[name] = slots++; }

  /// Returns the graph's outputs. Its inputs must be defined.
  std::vector<Argument> read(const Json& graph) {  // NOLINT(misc-no-recursion): JSON's nesting is limited
    for (const Json& node : items_in(graph.at("nodes"))) add(node);
    std::vector<Argument> outputs;
    for (const Json& output : items_in(graph.at("outputs"))) outputs.push_back(argument_in(output, nullptr));
    return outputs;
  }

  /// Lets each value go as soon as nothing needs it, as C++ code would.
  void note_last_uses(const std::vector<Argument>& outputs) {
    std::vector<bool> is_needed(slots);
    for (const Argument& output : outputs) for_each_slot(output, [&](std::size_t slot) { is_needed[slot] = true; });
    for (Node& node : nodes | ranges::views::reverse) {
      const auto use = [&](std::size_t slot) {
        if (!is_needed[slot]) node.last_uses.push_back(slot);
        is_needed[slot] = true;
      };
      std::ranges::for_each(node.results, use);
      for (const Argument& argument : node.arguments) for_each_slot(argument, use);
    }
  }

 private:
  static bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
    return std::ranges::count(words, word) > 0;
  }

  [[noreturn]] static void unknown(std::string_view what, std::string_view name) {
    file_failure(fmt::format("it uses {} {}, which fulmen cannot run", what, printable(name.substr(0, 200))));
  }

  static double real_number_in(const Json& value) {
    if (!value.is_string()) return value.get<double>();
    if (value == "NaN") return std::numeric_limits<double>::quiet_NaN();
    return std::numeric_limits<double>::infinity() * (value == "Infinity" ? 1 : -1);
  }

  [[nodiscard]] Operand named(const Json& name) const {
    const auto found = scope_.find(text_in(name));
    if (found == scope_.end()) damaged("its graph uses '" + printable(text_in(name)) + "' before anything has made it");
    return {.slot = found->second};
  }

  [[nodiscard]] Operand operand_in(std::string_view kind, const Json& value) const {  // NOLINT(misc-no-recursion)
    using Format = c10::MemoryFormat;
    if (is_one_of(kind, {"as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor"}))
      return operand_in(Choice::in(value).kind, Choice::in(value).value);
    if (kind == "as_tensor") return named(value.at("name"));
    if (kind == "as_name") return named(value);
    if (kind == "as_none") return {};
    if (kind == "as_int") return {integer_in(value)};
    if (kind == "as_float") return {real_number_in(value)};
    if (kind == "as_bool") return {value.get<bool>()};
    if (kind == "as_string") return {text_in(value)};
    if (kind == "as_complex")
      return {c10::complex<double>{real_number_in(value.at("real")), real_number_in(value.at("imag"))}};
    if (kind == "as_scalar_type") return {dtype_in(value)};
    if (kind == "as_layout") return {layout_in(value)};
    if (kind == "as_device") return {c10::Device{c10::kCPU}};
    if (kind != "as_memory_format") unknown("an argument of the kind", kind);
    return {numbered(value,
                     std::array{Format::Contiguous, Format::ChannelsLast, Format::ChannelsLast3d, Format::Preserve}, 1,
                     "memory format")};
  }

  static c10::TypePtr without_optional(const c10::TypePtr& type) {
    return type->kind() == c10::TypeKind::OptionalType ? type->containedType(0) : type;
  }

  /// `wanted` is the operation's parameter, if there is an operation.
  [[nodiscard]] Argument argument_in(const Json& given, const c10::Argument* wanted) const {
    const auto [kind, value] = Choice::in(given);
    const c10::TypePtr type = wanted != nullptr ? without_optional(wanted->type()) : c10::AnyType::get();
    const bool is_list = type->kind() == c10::TypeKind::ListType;
    const c10::TypePtr element = is_list ? type->containedType(0) : type;
    Argument argument{.is_dtype = kind == "as_scalar_type",
                      .wraps = type->kind() == c10::TypeKind::TensorType,
                      .is_real = element->kind() == c10::TypeKind::FloatType};
    if (kind.ends_with('s')) {
      for (const Json& item : items_in(value))
        argument.items.push_back(operand_in(std::string_view{kind}.substr(0, kind.size() - 1), item));
    } else if (is_list && kind != "as_none") {  // one number stands for all of a list of fixed length
      argument.items.assign(static_cast<std::size_t>(wanted->N().value_or(1)), operand_in(kind, value));
    } else {
      argument.value = operand_in(kind, value);
      return argument;
    }
    argument.value = {c10::impl::GenericList{element}};
    if (std::ranges::all_of(argument.items, [](const Operand& item) { return item.slot == no_slot; })) {
      argument.value = {value_of(argument, {}, {})};
      argument.items.clear();
    }
    return argument;
  }

  void define_results(const Json& outputs, Node& node) {
    for (const Json& output : items_in(outputs)) {
      const auto [kind, value] = Choice::in(output);
      if (kind == "as_tensors") {
        for (const Json& item : items_in(value)) node.results.push_back(define(text_in(item.at("name"))));
      } else if (kind == "as_tensor") {
        node.results.push_back(define(text_in(value.at("name"))));
      } else {
        node.results.push_back(value.contains("as_name") ? define(text_in(value.at("as_name"))) : slots++);
      }
    }
  }

  /// A target is `torch.ops.NAMESPACE.NAME.OVERLOAD`.
  static std::optional<c10::OperatorHandle> operation_named(std::string_view target) {
    constexpr std::string_view prefix = "torch.ops.";
    const std::size_t first = target.find('.', prefix.size());
    const std::size_t last = target.rfind('.');
    if (!target.starts_with(prefix) || first == std::string_view::npos || first == last) return std::nullopt;
    const std::string_view name = target.substr(first + 1, last - first - 1);
    if (is_one_of(name, {"_print", "from_file", "save"})) return std::nullopt;  // they reach beyond the model
    const std::string_view overload = target.substr(last + 1);
    return c10::Dispatcher::singleton().findSchema(
        {fmt::format("{}::{}", target.substr(prefix.size(), first - prefix.size()), name),
         std::string{overload == "default" ? "" : overload}});
  }

  /// Python hands `x + 1` to the form for tensors. C++ calls the one for numbers, which `Compiled` follows better.
  static c10::OperatorHandle for_numbers(const c10::OperatorHandle& op,
                                         const std::map<std::string, const Json*>& given) {
    const auto other = given.find("other");
    const std::string& overload = op.operator_name().overload_name;
    if (other == given.end() || other->second->contains("as_tensor") || !overload.starts_with("Tensor")) return op;
    return c10::Dispatcher::singleton()
        .findSchema({op.operator_name().name, "Scalar" + overload.substr(6)})
        .value_or(op);
  }

  void add_call(const Json& inputs, Node& node) {
    std::map<std::string, const Json*> given;
    for (const Json& input : items_in(inputs)) given[text_in(input.at("name"))] = &input.at("arg");
    node.op = for_numbers(*node.op, given);
    const bool has_statistics = given.contains("running_mean") && given["running_mean"]->contains("as_tensor");
    for (const c10::Argument& wanted : node.op->schema().arguments()) {
      const auto found = given.extract(wanted.name());
      if (!found && !wanted.default_value())
        damaged(fmt::format("a call of {} lacks '{}'", node.op->operator_name().name, wanted.name()));
      Argument& argument = node.arguments.emplace_back(found ? argument_in(*found.mapped(), &wanted)
                                                             : Argument{{*wanted.default_value()}});
      const c10::IValue& value = argument.value.constant;
      if (value.isBool() &&
          (wanted.name() == "train" || (has_statistics && is_one_of(wanted.name(), {"training", "use_input_stats"})) ||
           (wanted.name() == "training" && node.op->hasTag(at::Tag::nondeterministic_seeded)))) {
        argument.in_eval = false;
        (value.toBool() ? has_training_call : has_eval_call) = true;
      }
      if (wanted.name() == "dropout_p") argument.in_eval = 0.0;
    }
    if (!given.empty())
      unknown(fmt::format("{} with the argument", node.op->operator_name().name), given.begin()->first);
  }

  /// The innermost module that has made a call. Its stack's entries are `KEY,NAME,CLASS`, from the outermost in.
  static std::string module_of(const Json& node) {
    std::string name;
    const std::string stack = node.at("metadata").value("nn_module_stack", "");
    for (std::size_t at = 0; (at = stack.find(',', at)) != std::string::npos; at = stack.find(';', at)) {
      const std::string own = stack.substr(at + 1, stack.find(',', at + 1) - at - 1);
      if (own.find_first_of("([ ") == std::string::npos) name = own;
    }
    return name;
  }

  /// A block under `torch.no_grad()` is a graph of its own.
  void add_block(const Json& node) {  // NOLINT(misc-no-recursion)
    const Json::array_t& inputs = items_in(node.at("inputs"));
    if (inputs.size() < 2) damaged("a block has no graph");
    const Json& graph = inputs[1].at("arg").at("as_graph").at("graph");
    Node entry;
    for (std::size_t i = 2; i < inputs.size(); ++i)
      entry.arguments.push_back(argument_in(inputs[i].at("arg"), nullptr));
    auto outer = std::exchange(scope_, {});
    define_results(graph.at("inputs"), entry);
    nodes.push_back(std::move(entry));
    const std::optional<bool> before = std::exchange(has_gradients_, inputs[0].at("arg").at("as_bool").get<bool>());
    Node exit{.arguments = read(graph)};
    has_gradients_ = before;
    scope_ = std::move(outer);
    define_results(node.at("outputs"), exit);
    nodes.push_back(std::move(exit));
  }

  void add(const Json& given) {  // NOLINT(misc-no-recursion)
    const std::string& target = text_in(given.at("target"));
    if (target == "torch.ops.higher_order.wrap_with_set_grad_enabled") return add_block(given);  // NOLINT(*-void-value)
    // These would refuse another device or precision.
    if (target.starts_with("torch.ops.aten._assert_tensor_metadata.") ||
        target.starts_with("torch.ops.aten.sym_constrain_range"))
      return;
    Node node{.op = operation_named(target == "torch.ops.aten.lift_fresh_copy.default" ? "torch.ops.aten.clone.default"
                                                                                       : std::string_view{target}),
              .has_gradients = has_gradients_};
    if (const auto found = number_operations().find(target); found != number_operations().end()) {
      node = {.on_numbers = &found->second};
      for (const Json& input : items_in(given.at("inputs")))
        node.arguments.push_back(argument_in(input.at("arg"), nullptr));
      if (node.arguments.size() != found->second.operands)
        damaged("a call of " + target + " has other arguments than it takes");
    } else {
      if (!node.op) unknown("the operation", target);
      add_call(given.at("inputs"), node);
      if (node.op->schema().is_mutable() ||
          std::ranges::any_of(node.arguments, [](const Argument& each) { return each.in_eval.has_value(); }))
        node.module = module_of(given);
    }
    define_results(given.at("outputs"), node);
    nodes.push_back(std::move(node));
  }

  std::unordered_map<std::string, std::size_t> scope_;
  std::optional<bool> has_gradients_;
};

}  // namespace fulmen::detail::pt2

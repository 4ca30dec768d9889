#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include <ATen/autocast_mode.h>
#include <c10/core/InferenceMode.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/formats/checksums.hpp>
#include <fulmen/formats/pt2/buffers.hpp>
#include <fulmen/formats/pt2/graph_reader.hpp>
#include <fulmen/formats/pt2/inputs.hpp>
#include <fulmen/weights/exported_module.hpp>

namespace fulmen {

/// Reads a file's graph, registers its weights with `root`, and interprets it.
class ExportedModule::Graph {
 public:
  Graph(const std::filesystem::path& path, torch::nn::Module& root) : modules_{{"", &root}} {
    using namespace detail::pt2;
    const c10::InferenceMode ordinary_tensors{false};
    Archive archive{path};
    const Json& graph = archive.model.at("graph_module").at("graph");
    const Json& signature = archive.model.at("graph_module").at("signature");
    GraphReader reader;
    for (const Json& input : items_in(signature.at("input_specs")))
      add_input(Choice::in(input), archive, graph, reader);
    for (const Json& output : items_in(signature.at("output_specs"))) {
      if (Choice::in(output).kind != "user_output")
        detail::file_failure(
            "it returns changes to buffers or inputs, as after run_decompositions. Save it as torch.export.export "
            "gives it");
    }
    inputs_.read_conditions(archive.model);
    outputs_ = reader.read(graph);
    reader.note_last_uses(outputs_);
    buffers_.find_writes(reader.nodes);
    unused_in_eval_ = buffers_.unused_in_eval(reader.nodes, outputs_);
    nodes_ = std::move(reader.nodes);
    slots_ = reader.slots;
    was_in_eval_ = reader.has_eval_call && !reader.has_training_call;
    for (const Node& node : nodes_) owners_.push_back(&module_named(node.module));
  }

  std::vector<at::Tensor> call(at::TensorList inputs) const {
    using namespace detail::pt2;
    if (was_in_eval_ && modules_.at("")->is_training()) {
      detail::misconfigured(
          "[ExportedModule] the model was exported in eval mode, so its dropout and batch norm cannot train. Call "
          "model.train() in Python before exporting it, or in C++ call eval() to use it as it is.");
    }
    if (unused_in_eval_ && !modules_.at("")->is_training()) {
      detail::misconfigured(
          "[ExportedModule] the model updates '{}' without reading it afterwards, so its file cannot show what it does "
          "in eval mode. Update the buffer in place, and then compute with it in both modes.",
          *unused_in_eval_);
    }
    inputs_.check(inputs);
    Surroundings now{.is_widened =
                         probe_.defined() && probe_.scalar_type() == c10::kDouble && exported_type_ == c10::kFloat};
    if (probe_.defined() || !inputs.empty()) now.device = (probe_.defined() ? probe_ : inputs.front()).device();
    check_types(inputs, now);

    std::vector<c10::IValue> slots(slots_);
    for (const auto& [slot, tensor] : weights_) slots[slot] = tensor;
    for (const auto& [slot, tensor] : constants_) {
      const bool follows = probe_.defined() && tensor.scalar_type() == exported_type_;
      const c10::ScalarType type = follows ? probe_.scalar_type() : tensor.scalar_type();
      slots[slot] =
          tensor.device() == now.device && tensor.scalar_type() == type ? tensor : tensor.to(now.device, type);
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) slots[input_slots_[i]] = inputs[i];
    c10::Stack stack;
    for (std::size_t i = 0; i < nodes_.size(); ++i) run(nodes_[i], owners_[i]->is_training(), now, slots, stack);
    std::vector<at::Tensor> outputs;
    for (const Argument& output : outputs_) {
      if (const c10::IValue value = value_of(output, slots, now); value.isTensor()) outputs.push_back(value.toTensor());
    }
    return outputs;
  }

 private:
  void check_types(at::TensorList inputs, const detail::pt2::Surroundings& now) const {
    const bool was_cast = probe_.defined() && probe_.scalar_type() != exported_type_;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto& input = inputs_.all[i];
      const c10::ScalarType wanted = was_cast && input.type == exported_type_ ? probe_.scalar_type() : input.type;
      if (inputs[i].scalar_type() == wanted || (c10::isFloatingType(wanted) && inputs[i].is_floating_point() &&
                                                at::autocast::is_autocast_enabled(now.device.type())))
        continue;
      detail::misconfigured("[ExportedModule] the input '{}' must be {}, but it is {}.", input.name,
                            c10::toString(wanted), c10::toString(inputs[i].scalar_type()));
    }
  }

  /// The submodule with this dotted name. It is created if need be, and so are its parents.
  torch::nn::Module& module_named(const std::string& name) {  // NOLINT(misc-no-recursion)
    if (const auto found = modules_.find(name); found != modules_.end()) return *found->second;
    const auto [parent, own] = split(name);
    return *(modules_[name] = module_named(parent).register_module(own, std::make_shared<torch::nn::Module>()).get());
  }

  static std::pair<std::string, std::string> split(const std::string& name) {
    if (std::ranges::count(name, '.') > detail::max_nesting)
      detail::file_failure("its modules are nested deeper than the limit of 64");
    const std::size_t dot = name.rfind('.');
    return {name.substr(0, dot == std::string::npos ? 0 : dot), name.substr(dot + 1)};
  }

  void add_input(const detail::pt2::Choice& input, detail::pt2::Archive& archive, const detail::pt2::Json& graph,
                 detail::pt2::GraphReader& reader) {
    using detail::pt2::text_in;
    const auto& [kind, spec] = input;
    if (kind == "constant_input") return;
    if (kind == "user_input" && spec.at("arg").contains("as_tensor")) {
      const std::string& name = text_in(spec.at("arg").at("as_tensor").at("name"));
      inputs_.add(name, graph.at("tensor_values").at(name));
      input_slots_.push_back(reader.define(name));
      return;
    }
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant")
      detail::file_failure("it takes something other than a tensor, as its " + detail::printable(kind));
    const std::size_t slot = reader.define(text_in(spec.at("arg").at("name")));
    const std::string& name = text_in(spec.at(kind + "_name"));
    // Python's `state_dict` leaves the others out, so they must not appear among the weights.
    const bool is_weight = kind == "parameter" || (kind == "buffer" && spec.at("persistent").get<bool>());
    const at::Tensor tensor = is_weight ? archive.tensor("weights", name) : archive.tensor("constants", name).detach();
    (is_weight ? weights_ : constants_).emplace_back(slot, tensor);
    if (kind != "parameter") buffers_.by_slot[slot] = {detail::printable(name), is_weight, tensor.is_floating_point()};
    if (!is_weight) return;
    const auto [parent, own] = split(name);
    kind == "buffer" ? module_named(parent).register_buffer(own, tensor)
                     : module_named(parent).register_parameter(own, tensor, tensor.requires_grad());
    if (probe_.defined() || !tensor.is_floating_point()) return;
    probe_ = tensor;
    exported_type_ = tensor.scalar_type();
  }

  std::map<std::string, torch::nn::Module*> modules_;
  std::vector<std::pair<std::size_t, at::Tensor>> weights_, constants_;  // each with its slot
  at::Tensor probe_;  // a weight, which shows where the module has been moved
  c10::ScalarType exported_type_ = c10::kFloat;
  detail::pt2::Inputs inputs_;
  std::vector<std::size_t> input_slots_;
  std::vector<detail::pt2::Node> nodes_;
  std::vector<const torch::nn::Module*> owners_;  // by node
  std::vector<detail::pt2::Argument> outputs_;
  std::size_t slots_ = 0;
  detail::pt2::Buffers buffers_;
  std::optional<std::string> unused_in_eval_;
  bool was_in_eval_ = false;
};

ExportedModule::ExportedModule(const std::filesystem::path& path) {
  try {
    try {
      graph_ = std::make_unique<Graph>(path, *this);
    } catch (const nlohmann::json::exception& error) {
      detail::damaged("its JSON is not as PyTorch writes it: " +
                      detail::printable(std::string_view{error.what()}.substr(0, 200)));
    }
  } catch (...) {
    detail::rethrow_as_io_error(path);
  }
}

ExportedModule::~ExportedModule() = default;

// It opens the file again, so that other users of a module do not pay for `flatten`, which repeats each leaf's path.
std::uint32_t detail::graph_checksum(const std::filesystem::path& path) {
  const pt2::Archive archive{path};
  const pt2::Json leaves = archive.model.at("graph_module").at("graph").at("nodes").flatten();
  std::uint32_t sum = 0;
  for (const auto& [place, value] : leaves.items()) {
    if (place.find("/metadata") == std::string::npos) sum = zip_checksum(place + value.dump(), sum);
  }
  return sum;
}

std::vector<at::Tensor> ExportedModule::call(at::TensorList inputs) { return graph_->call(inputs); }

at::Tensor ExportedModule::only(std::vector<at::Tensor> outputs) {
  if (outputs.size() != 1)
    detail::misconfigured(
        "[ExportedModule] the model returns {} tensors. Export one that returns a single tensor, or in C++ use "
        "call({{inputs...}}) in place of forward.",
        outputs.size());
  return std::move(outputs.front());
}

}  // namespace fulmen

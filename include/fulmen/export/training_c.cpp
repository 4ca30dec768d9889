#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include <fulmen/export/signature.hpp>
#include <fulmen/export/training_c.hpp>
#include <fulmen/graph/backends/c/update.hpp>
#include <fulmen/graph/export/outline.hpp>
#include <fulmen/graph/export/ports.hpp>
#include <fulmen/optim/detail/state_layout.hpp>
#include <fulmen/weights/safetensors.hpp>

namespace fulmen::detail::graph::c {

/// Writes the files of `export_training_c` as it is constructed.
class LearnerWriter {
 public:
  ExportedLearner result;

  LearnerWriter(const std::filesystem::path& path, const ExportedStep& step)
      : step_{step},
        files_{path},
        weights_{own_weights(step.module)},
        groups_{split_saved_groups(step.optimizer)},
        recording_{stand_ins_, {.trains = true, .buffers = step.module.buffers()}} {
    result.name = files_.name();
    Graph graph = traced();
    const Tensors& batch = recording_.inputs();
    Ports ports;
    for (const std::string& name : port_names({}, "input", batch.size())) {
      ports.add(name, View::of(batch[outside_.size()]), /*is_input=*/true);
      outside_.push_back({name, batch[outside_.size()]});
    }
    std::erase_if(graph.gradients, [&](const Gradient& gradient) { return !choose(gradient); });
    if (graph.gradients.empty()) refuse("the loss depends on none of the optimizer's parameters");
    std::vector<std::string> buffers;
    for (const at::Tensor& buffer : recording_.written()) buffers.push_back(add_member(buffer));

    type_ = graph.outputs[0].type;
    const std::string failure = fmt::format("return ++state->dropped, {};", literal(std::nan(""), type_));
    Program program{std::move(graph), recording_, files_, outside_, failure};
    program.code.line("const {} loss = *({});", real(), program.pointer_to(program.graph.outputs[0]));
    write_updates(program);
    for (std::size_t i = 0; i < buffers.size(); ++i) program.copy_out(buffers[i], program.graph.outputs[1 + i]);
    write(program, ports);
  }

 private:
  /// A parameter that is updated.
  struct Trained {
    std::string weights;
    std::size_t group;
    const State* state;  // null if the optimizer has none for it yet
  };

  [[nodiscard]] std::string_view real() const { return type_of(type_).stored; }

  /// The second run has another `batch_idx`, on which the step may not depend.
  Graph traced() {
    for (const auto& weight : weights_) {
      if (looks_ruined(*weight, weight.key())) refuse("its weight '{}' is not finite", printable(weight.key()));
      stand_ins_.make_contiguous(*weight);
    }
    std::int64_t runs = 0;
    const Forward loss = [&](const Tensors& batch) {
      Tensors own{step_.loss(batch, std::exchange(runs, 997))};
      if (!own[0].defined() || own[0].numel() != 1 || !own[0].requires_grad())
        refuse("training_step must return a loss of one element that depends on a parameter");
      return own;
    };
    run_repeatably(recording_, loss, inputs_like(step_.batch));
    return recording_.graph();
  }

  /// Adds the gradient's parameter to `trained_`. False if the optimizer does not have that parameter.
  bool choose(const Gradient& gradient) {
    const at::Tensor& owner = recording_.step().tensors[gradient.handle];
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      for (std::size_t i = 0; i < step_.groups[group].size(); ++i) {
        const at::Tensor& parameter = step_.groups[group][i];
        if (parameter.numel() == 0 || !stand_ins_[parameter].is_same(owner)) continue;
        trained_.push_back({add_member(parameter), group, groups_[group].entries[i]});
        return true;
      }
    }
    return false;
  }

  /// Gives a weight an array in `NAME_weights`, and returns the expression for that array.
  std::string add_member(const at::Tensor& tensor) {
    const auto named = std::ranges::find_if(weights_, [&](const auto& weight) { return weight->is_same(tensor); });
    if (named == weights_.end()) refuse("the optimizer has a parameter that is not the module's. Register it");
    if (std::ranges::any_of(result.weights,
                            [&](const auto& other) { return Extent::of(other.tensor).overlaps(Extent::of(tensor)); }))
      refuse("its weight '{}' shares memory with another. To tie weights, register one tensor twice",
             printable(named->key()));
    std::string member;
    for (const char letter : named->key()) {
      if (is_identifier_letter(letter) && letter != '_') {
        member += letter;
      } else if (!member.empty() && !member.ends_with('_')) {
        member += '_';
      }
    }
    if (!is_variable_name(member)) member = (member.ends_with("_t") ? "w_" + member + '0' : "w_" + member);
    while (std::ranges::count(result.weights, member, &ExportedLearner::Weight::member) > 0) member += '0';
    result.weights.push_back({member, tensor});
    members_ += fmt::format("  {} {}[{}]; /* {} {} */\n", type_of(tensor.scalar_type()).stored, member, tensor.numel(),
                            for_comment(named->key()), tensor.sizes().vec());
    start_with(outside_.emplace_back(CallerArray{"state->weights." + member, stand_ins_[tensor]}).name, tensor);
    return outside_.back().name;
  }

  /// Makes `NAME_init` fill an array, unless zeros will do.
  void start_with(const std::string& array, const at::Tensor& contents) {
    if (contents.any().item<bool>())
      start_.line("memcpy({}, {}, {});", array, files_.array(contents.cpu()), contents.nbytes());
  }

  [[nodiscard]] UpdateRule rule_for(const State& options) const {
    const auto kind = step_.optimizer.at("kind").as<std::string>();
    UpdateRule rule{.is_adam = kind != "SGD", .maximize = options.at("maximize").as<bool>()};
    (kind == "AdamW" ? rule.decay : rule.penalty) = options.at("weight_decay").as<double>();
    if (rule.is_adam) {
      std::ranges::copy(options.at("betas").as<std::vector<double>>(), rule.keep.begin());
      rule.eps = options.at("eps").as<double>();
    } else {
      rule.keep[0] = options.at("momentum").as<double>();
      rule.dampening = options.at("dampening").as<double>();
      rule.nesterov = options.at("nesterov").as<bool>();
    }
    return rule;
  }

  [[nodiscard]] std::string rate_of(std::size_t group) const {
    return groups_.size() == 1 ? "state->learning_rate" : fmt::format("state->learning_rate[{}]", group);
  }

  void write_updates(Program& program) {
    const std::vector<Gradient>& gradients = program.graph.gradients;
    for (const Gradient& gradient : gradients) {
      Kernel check = program.kernel("check");
      write_gradient_check(check, gradient.view);
      program.call(check, "return ++state->dropped, loss;");
    }
    program.code.line("++state->updates;");
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const auto& [weights, group, state] = trained_[i];
      const View& gradient = gradients[i].view;
      const UpdateRule rule = rule_for(*groups_[group].options);
      Index earlier = 0;  // updates
      if (state != nullptr) earlier = rule.is_adam ? std::llround(state->at("step").as<double>()) : 1;
      UpdateArguments arguments{weights, rate_of(group), Linear{{{"state->updates", 1}}, earlier}.text()};
      std::vector<std::string> moments(rule.keep[0] != 0 ? 1 : 0, "momentum_buffer");
      if (rule.is_adam) moments = {"exp_avg", "exp_avg_sq"};
      if (rule.is_adam && groups_[group].options->at("amsgrad").as<bool>()) moments.emplace_back("max_exp_avg_sq");
      for (const std::string& name : moments) {
        moments_ += fmt::format("  {} {}{}[{}];\n", type_of(gradient.type).stored, name, i, gradient.numel().value());
        arguments.moments.push_back(fmt::format("state->{}{}", name, i));
        if (const State* saved = state != nullptr ? state->find(name) : nullptr)
          start_with(arguments.moments.back(), saved->as<at::Tensor>().to(gradient.type));
      }
      Kernel update = program.kernel("update");
      write_update(update, gradient, rule, arguments);
      program.call(update);
    }
  }

  /// The body of the function that saves, and how many bytes it writes.
  std::pair<std::string, std::size_t> saving() {
    SafetensorsLayout layout = safetensors_layout(weights_);
    Code code;
    std::size_t at = 0;
    const auto append = [&](const std::string& array, std::size_t bytes) {
      code.line("memcpy(bytes + {}, {}, {});", std::exchange(at, at + bytes), array, bytes);
    };
    append(files_.array(at::from_blob(layout.header.data(), {std::ssize(layout.header)}, at::kByte), "file_header"),
           layout.header.size());
    for (const at::Tensor& tensor : layout.tensors) {
      const auto own =
          std::ranges::find_if(result.weights, [&](const auto& weight) { return weight.tensor.is_set_to(tensor); });
      if (tensor.numel() > 0)
        append(own != result.weights.end() ? "state->weights." + own->member : files_.array(tensor.cpu()),
               tensor.nbytes());
    }
    return {code.text, at};
  }

  void write(Program& program, const Ports& ports) {
    for (std::size_t group = 0; group < groups_.size(); ++group)
      start_.line("{} = {};", rate_of(group), literal(groups_[group].options->at("lr").as<double>(), type_));
    const auto [save, file_bytes] = saving();
    const std::string step = fmt::format("{} $_step($_state* state{})", real(), ports.parameters);
    files_.declarations = fmt::format(R"({0}/* What training changes. Each array is dense and row-major. */
typedef struct $_weights {{
{1}}} $_weights;

typedef struct $_state {{
  $_weights weights;
  {2} learning_rate{3}; /* Change it at any time. */
  int64_t updates; /* Steps that have changed the weights. */
  int64_t dropped; /* Steps that have not, for a gradient that is not finite or an index that is out of range. */
  uint64_t generator; /* Of random numbers. Any value seeds it. */
{4}  $_work work;
}} $_state;

{5}/* Starts from the weights as they were exported. */
void $_init($_state* state);

/* Learns from one batch, and returns its loss. That is NAN if an index is out of range. */
{6};

/* Fills $_file_size bytes with a safetensors file of all weights. It needs a little-endian processor. */
enum {{ $_file_size = {7} }};
void $_save(const $_state* state, unsigned char* bytes);
)",
                                      program.scratch.declaration(), members_, real(),
                                      groups_.size() == 1 ? "" : fmt::format("[{}]", groups_.size()), moments_,
                                      ports.sizes(), step, file_bytes);
    files_.definitions =
        fmt::format(R"(void $_init($_state* state) {{
  memset(state, 0, sizeof *state);
{}}}

{} {{
  $_work* const work = &state->work;
{}{}  return loss;
}}

void $_save(const $_state* state, unsigned char* bytes) {{
{}}}
)",
                    start_.text, step, unused_among(std::span{outside_}.first(recording_.inputs().size())),
                    program.code.text, save);
    files_.write("a training step and the weights that it starts from.");
  }

  const ExportedStep& step_;
  Files files_;
  Weights weights_;
  std::vector<SavedGroup> groups_;
  StandIns stand_ins_;
  Recording recording_;
  std::vector<CallerArray> outside_;  // the batch, and then the weights
  std::vector<Trained> trained_;      // by gradient
  c10::ScalarType type_ = c10::kFloat;
  std::string members_, moments_;
  Code start_;
};

}  // namespace fulmen::detail::graph::c

namespace fulmen::detail {

ExportedLearner write_training_c(const std::filesystem::path& path, const ExportedStep& step) try {
  const c10::InferenceMode ordinary_tensors{false};
  const c10::NoGradGuard no_grad;
  const auto put_back = c10::make_scope_exit(
      [before = graph::GeneratorState{at::detail::getDefaultCPUGenerator()}]() mutable { before.restore(); });
  return graph::c::LearnerWriter{path, step}.result;
} catch (const graph::Unrecordable& error) {
  misconfigured("[export_training_c] the step cannot be exported, so no file is written: {}.", error.what());
}

}  // namespace fulmen::detail

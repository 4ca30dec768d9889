#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include <torch/nn/module.h>

#include <fulmen/export/c.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/protocol/audit.hpp>
#include <fulmen/protocol/call.hpp>
#include <fulmen/protocol/optimizer_set.hpp>
#include <fulmen/protocol/step_output.hpp>

namespace fulmen {

namespace detail {

/// A module's training step without its types, for the code that is compiled once.
struct ExportedStep {
  const torch::nn::Module& module;
  std::function<at::Tensor(const graph::Tensors&, std::int64_t batch_idx)> loss;
  graph::Tensors batch;
  State optimizer;
  std::vector<graph::Tensors> groups{};  ///< The optimizer's parameters.
};

ExportedLearner write_training_c(const std::filesystem::path& path, const ExportedStep& step);

}  // namespace detail

/// Writes a module's training step as C99, in `PATH.h` and `PATH.c`. They hold `training_step`, its backward pass and
/// the update, for batches of this one's shapes. They start from the present weights and the optimizer's present state.
template <class Model, class Optimizer, class Batch>
ExportedLearner export_training_c(const std::filesystem::path& path, Model& module, const Optimizer& optimizer,
                                  const Batch& batch) {
  using namespace detail;
  constexpr bool is_known = std::same_as<Optimizer, optim::SGD> || std::same_as<Optimizer, optim::Adam> ||
                            std::same_as<Optimizer, optim::AdamW>;
  static_assert(
      is_known,
      "fulmen: export_training_c writes one optim::SGD, Adam or AdamW, without a schedule. Pass one, as in "
      "export_training_c(path, module, optim::Adam{module.parameters()}, batch), and set learning_rate from C.");
  static_assert(
      !is_manual_v<Model>,
      "fulmen: export_training_c needs a training_step that returns its loss, and this module optimizes manually.");
  static_assert(!declares_any<Model>(
                    hook_list<hooks::backward, hooks::configure_gradient_clipping, hooks::on_after_backward,
                              hooks::on_before_optimizer_step, hooks::optimizer_step, hooks::training_step_end>{}),
                "fulmen: export_training_c would leave out this module's hook between the loss and the update. Export "
                "a module that has none.");
  if constexpr (is_known && !is_manual_v<Model>) {
    const auto loss = [&](const graph::Tensors& tensors, std::int64_t batch_idx) {
      Batch own = graph::filled_with(tensors, batch);
      auto output = call_hook<hooks::training_step>(module, own, std::as_const(batch_idx), std::int64_t{0});
      const at::Tensor* const found = loss_of(output);
      return found != nullptr ? *found : at::Tensor{};
    };
    ExportedStep step{module, loss, tensors_of(batch), optimizer.state_dict()};
    for (const auto& group : optimizer.param_groups()) step.groups.push_back(group.params);
    return write_training_c(path, step);
  } else {
    return {};
  }
}

/// The same with a new optimizer from the module's `configure_optimizers`.
template <class Model, class Batch>
ExportedLearner export_training_c(const std::filesystem::path& path, Model& module, const Batch& batch) {
  return export_training_c(path, module, detail::call_hook<hooks::configure_optimizers>(module), batch);
}

}  // namespace fulmen

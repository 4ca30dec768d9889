#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <tuple>
#include <utility>

#include <ATen/core/Tensor.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/util/FunctionRef.h>
#include <torch/nn/module.h>

#include <fulmen/c_api/calls.h>
#include <fulmen/trainer/trainer.hpp>

namespace fulmen {

namespace detail {

/// The inputs and the targets of one call.
using ArrayBatch = std::tuple<at::Tensor, at::Tensor>;

/// A run behind functions, so that the calls of C need not know its types.
struct ErasedRun {
  std::shared_ptr<void> owner;  ///< Keeps the trainer, the module and the run alive.
  RunContext* context;
  torch::nn::Module* module;  ///< What is exported.
  std::function<at::Tensor(const at::Tensor&)> forward;
  std::function<at::Tensor(ArrayBatch)> step;
  std::function<Metrics(ArrayBatch)> validate;  ///< Empty if the module has no such step.
  std::function<void(const std::filesystem::path&)> save;
  std::function<bool()> should_stop;
  std::function<void()> finish;
  /// Whether any rank says yes.
  std::function<bool(bool)> on_any_rank;
  /// Throws for a batch that would fail halfway through a step.
  std::function<void(const ArrayBatch&)> check{};
};

template <class Trainer, class Model>
ErasedRun erase_types(Trainer trainer, std::shared_ptr<Model> model, RunOptions options) {
  struct Parts {
    Trainer trainer;
    std::shared_ptr<Model> model;
    Run<Trainer, Model> run;

    Parts(Trainer given, std::shared_ptr<Model> module, RunOptions options)
        : trainer{std::move(given)}, model{std::move(module)}, run{trainer, *model, std::move(options)} {}
  };
  const auto parts = std::make_shared<Parts>(std::move(trainer), std::move(model), std::move(options));
  auto& run = parts->run;
  ErasedRun erased{
      .owner = parts,
      .context = &run,
      .module = &run.module(),
      .forward = [&run](const at::Tensor& inputs) { return run.module().forward(inputs); },
      .step = [&run](ArrayBatch batch) { return run.step(std::move(batch)).loss; },
      .validate = {},
      .save = [&run](const std::filesystem::path& path) { run.save_checkpoint(path); },
      .should_stop = [&run] { return run.should_stop(); },
      .finish = [&run] { run.finish(); },
      .on_any_rank =
          [&run, &trainer = parts->trainer](bool own) {
            return run.world_size() == 1
                       ? own
                       : trainer.accelerator().reduce(at::scalar_tensor(own ? 1 : 0), Reduction::max).is_nonzero();
          }};
  if constexpr (is_overridden_v<hooks::validation_step, Model>)
    erased.validate = [&run](ArrayBatch batch) { return run.validate(std::array{std::move(batch)}); };
  return erased;
}

/// Puts the run that `make` gives into a new handle, and returns a status of <fulmen/c.h>.
int create_handle_from(fulmen_trainer** handle, c10::function_ref<ErasedRun()> make) noexcept;

}  // namespace detail

/// Puts your own trainer and module behind the calls of <fulmen/c.h>. It returns their status. `make()` returns a tuple
/// of a trainer, a `std::shared_ptr` to a module, and `RunOptions`. The module has `forward(inputs)`, and its steps
/// take a `std::tuple` of two tensors: the inputs and the targets.
template <class Make>
int create_handle(fulmen_trainer** handle, Make make) noexcept {
  return detail::create_handle_from(handle, [&] {
    auto [trainer, model, options] = make();
    return detail::erase_types(std::move(trainer), std::move(model), std::move(options));
  });
}

}  // namespace fulmen

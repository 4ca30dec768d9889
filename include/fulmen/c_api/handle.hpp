#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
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

/// What the calls of C hand to a module's steps: the inputs and the targets.
using HostBatch = std::tuple<at::Tensor, at::Tensor>;

namespace detail {

/// A run, without its types.
struct HostedRun {
  std::shared_ptr<void> owner;
  RunContext* context;
  torch::nn::Module* module;  ///< What is exported.
  std::function<at::Tensor(const at::Tensor&)> forward;
  std::function<at::Tensor(HostBatch)> step;
  std::function<Metrics(HostBatch)> validate;  ///< Empty if the module has no such step.
  std::function<void(const std::filesystem::path&)> save;
  std::function<bool()> should_stop;
  std::function<void()> finish;
  /// Whether any rank says yes.
  std::function<bool(bool)> on_any_rank;
  /// Throws for a batch that would fail halfway through a step.
  std::function<void(const HostBatch&)> check{};
};

template <class Trainer, class Model>
HostedRun host(Trainer trainer, std::shared_ptr<Model> model, RunOptions options) {
  struct Parts {
    Trainer trainer;
    std::shared_ptr<Model> model;
    Run<Trainer, Model> run;

    Parts(Trainer given, std::shared_ptr<Model> module, RunOptions options)
        : trainer{std::move(given)}, model{std::move(module)}, run{trainer, *model, std::move(options)} {}
  };
  const auto parts = std::make_shared<Parts>(std::move(trainer), std::move(model), std::move(options));
  auto& run = parts->run;
  HostedRun hosted{
      .owner = parts,
      .context = &run,
      .module = &run.module(),
      .forward = [&run](const at::Tensor& inputs) { return run.module().forward(inputs); },
      .step = [&run](HostBatch batch) { return run.step(std::move(batch)).loss; },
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
    hosted.validate = [&run](HostBatch batch) { return run.validate(std::array{std::move(batch)}); };
  return hosted;
}

/// Returns a status of <fulmen/c.h>.
int create_hosted(fulmen_trainer** handle, c10::function_ref<HostedRun()> make) noexcept;

}  // namespace detail

/// Starts a run for the calls of <fulmen/c.h>, and returns their status. `make()` returns a tuple of a trainer, a
/// `std::shared_ptr` to a module, and `RunOptions`. The module has `forward(inputs)`, and its steps take a `HostBatch`.
template <class Make>
int create_handle(fulmen_trainer** handle, Make make) noexcept {
  return detail::create_hosted(handle, [&] {
    auto [trainer, model, options] = make();
    return detail::host(std::move(trainer), std::move(model), std::move(options));
  });
}

}  // namespace fulmen

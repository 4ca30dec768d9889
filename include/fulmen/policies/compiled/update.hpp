#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/graph/engine.hpp>
#include <fulmen/optim/access.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/protocol/optimizer_set.hpp>
#include <fulmen/run/options.hpp>

// Hands the update of SGD, Adam and AdamW to the engine's kernel. A compiled backward pass makes it while each gradient
// is in the cache.

namespace fulmen::detail::compiled {

void describe(graph::Update& update, const optim::SGDOptions& options, UpdateCount count);

template <class AdamOptions>
void describe(graph::Update& update, const AdamOptions& options, UpdateCount count) {
  const auto correction = [&](std::size_t i) {
    return 1 - std::pow(options.betas[i], static_cast<double>(count.step));
  };
  update.rule = graph::Update::Rule::adam;
  if constexpr (std::same_as<AdamOptions, optim::AdamWOptions>) {
    update.shrink = 1 - (options.lr * options.weight_decay);
  } else {
    update.penalty = options.weight_decay;
  }
  update.rate = options.lr / correction(0);
  update.root_correction = 1 / std::sqrt(correction(1));
  update.eps = options.eps;
  for (std::size_t i = 0; i < 2; ++i) {
    update.keep[i] = options.betas[i];
    update.take[i] = 1 - options.betas[i];
  }
}

template <class Run, class... Hooks>
inline constexpr bool nobody_has = ((Run::template parties_with<Hooks> == 0) && ...);

/// Whether the engine's strategy is the only one that takes over backward.
template <class Run>
inline constexpr bool owns_backward = Run::template parties_with<calls::backward> == 1;

/// Whether no hook and no other policy comes between the finished gradients and the update.
template <class Run>
inline constexpr bool steps_unwatched =
    nobody_has<Run, hooks::on_before_optimizer_step, hooks::configure_gradient_clipping, calls::optimizer_step,
               calls::reduce_gradients, calls::unscale_gradients>;

template <class Optimizers, std::size_t... index>
constexpr bool are_known(std::index_sequence<index...> /*all*/) {
  return (KnownOptimizer<std::remove_cvref_t<decltype(std::declval<Optimizers&>().template get<index>())>> && ...);
}

/// Calls `carry_out(update, parameter)` for each parameter that `wants` accepts, if nobody is to see the gradients
/// first. The optimizer's next step leaves those parameters alone.
template <class Run>
void delegate_update([[maybe_unused]] Run& run, [[maybe_unused]] std::int64_t optimizer_idx,
                     [[maybe_unused]] const auto& wants, [[maybe_unused]] const auto& carry_out) {
  using Optimizers = std::remove_cvref_t<decltype(run.optimizers())>;
  if constexpr (are_known<Optimizers>(std::make_index_sequence<Optimizers::size>{}) && steps_unwatched<Run>) {
    graph::Update shared;  // neighbours mostly agree on all but their memory
    const void* shared_options = nullptr;
    UpdateCount shared_count;
    const auto take = [&](const auto& given) {
      const UpdateCount count{given.step, given.is_first};
      if (std::exchange(shared_options, &given.options) != &given.options || shared_count != count)
        describe(shared, given.options, count);
      shared_count = count;
      graph::Update update = shared;
      update.sign = given.options.maximize ? -1 : 1;
      update.parameter = given.parameter.mutable_data_ptr();
      for (std::size_t i = 0; i < given.buffers.size(); ++i) update.state[i] = given.buffers[i].mutable_data_ptr();
      carry_out(update, given.parameter);
    };
    run.optimizers().visit(optimizer_idx, [&](auto& optimizer) { optimizer.delegate_step(wants, take); });
  }
}

inline bool measures_gradients(const TrainerOptions& options) {
  return options.gradient_clip_val > 0 || options.track_grad_norm;
}

/// The factor that brings the joint norm of these parameters' gradients within the limit. There is none unless the
/// engine's kernels can take them all, and the norm is finite.
std::optional<double> clipping_factor_for(const std::vector<at::Tensor>& parameters, double limit);

/// Clips by the norm and updates in one pass. False if it has done nothing.
template <class Run>
bool clip_and_update([[maybe_unused]] Run& run, [[maybe_unused]] std::int64_t optimizer_idx,
                     [[maybe_unused]] double limit) {
  if constexpr (steps_unwatched<Run> && Run::template parties_with<calls::clip_gradients> == 1 &&
                nobody_has<Run, calls::clip_grad_by_norm, calls::main_params>) {
    std::optional<double> factor;
    bool is_first = true;
    const auto wants = [&](const at::Tensor& parameter) {
      if (std::exchange(is_first, false)) {
        run.optimizers().visit(
            optimizer_idx, [&](auto& optimizer) { factor = clipping_factor_for(optim::parameters(optimizer), limit); });
      }
      return factor && parameter.grad().defined();
    };
    delegate_update(run, optimizer_idx, wants, [&](graph::Update& update, const at::Tensor& parameter) {
      update.clip = *factor;
      graph::apply_update(update, parameter.grad());
    });
    return factor.has_value();
  }
  return false;
}

/// Makes an update whose gradients are there already, unless the trainer is to drop it because one is not finite.
template <class Run>
void update_if_finite(Run& run, std::int64_t optimizer_idx, bool is_known_finite) {
  if (measures_gradients(run.options())) return;
  std::optional<bool> is_finite;
  if (is_known_finite || run.options().on_non_finite == NonFinite::warn) is_finite = true;
  const auto wants = [&](const at::Tensor& parameter) {
    if (!graph::can_update(parameter, parameter.grad())) return false;
    if (!is_finite)
      run.optimizers().visit(optimizer_idx, [&](auto& optimizer) { is_finite = has_finite_gradients(optimizer); });
    return *is_finite;
  };
  delegate_update(run, optimizer_idx, wants, [](graph::Update& update, const at::Tensor& parameter) {
    graph::apply_update(update, parameter.grad());
  });
}

/// Runs the engine's backward pass, and updates what it can. Unless `on_non_finite` is `warn`, an update is all or
/// nothing, so the pass only checks each gradient while it is in the cache, and the update follows.
template <class Run>
void backward_and_update([[maybe_unused]] Run& run, graph::Engine& engine, const at::Tensor& seed,
                         [[maybe_unused]] std::int64_t optimizer_idx) {
  if constexpr (!is_manual_v<typename Run::ModuleType> && owns_backward<Run> &&
                nobody_has<Run, hooks::on_after_backward, calls::post_backward>) {
    if (run.is_stepping_batch() && run.accumulated_batches() == 0 && !engine.parameters_have_hooks() &&
        !engine.is_exact() && !measures_gradients(run.options())) {
      if (run.options().on_non_finite != NonFinite::warn) {
        bool had_gradients = false;
        run.optimizers().visit(optimizer_idx, [&](auto& optimizer) { had_gradients = has_gradients(optimizer); });
        return update_if_finite(run, optimizer_idx, engine.backward(seed, /*checks=*/!had_gradients));
      }
      graph::Update* place = nullptr;
      const auto wants = [&](const at::Tensor& parameter) {
        return !parameter.grad().defined() && (place = engine.update_for(parameter)) != nullptr;
      };
      delegate_update(run, optimizer_idx, wants,
                      [&](const graph::Update& update, const at::Tensor&) { *place = update; });
    }
  }
  engine.backward(seed);
}

/// Makes a manual step's update.
template <class Run>
void update_now([[maybe_unused]] Run& run, [[maybe_unused]] std::int64_t optimizer_idx) {
  if constexpr (Run::template parties_with<calls::manual_step> == 1)
    update_if_finite(run, optimizer_idx, /*is_known_finite=*/false);
}

}  // namespace fulmen::detail::compiled

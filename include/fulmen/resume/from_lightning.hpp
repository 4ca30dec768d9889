#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

#include <torch/nn/module.h>

#include <fulmen/resume/loop_state.hpp>
#include <fulmen/run/run_state.hpp>
#include <fulmen/weights/copying.hpp>
#include <fulmen/weights/weights.hpp>

// Gives a checkpoint of Lightning 2 the entries that fulmen resumes from.

namespace fulmen::detail {

inline bool is_from_lightning(const State& checkpoint) {
  return !checkpoint.contains("loop") && checkpoint.contains("loops") && checkpoint.contains("optimizer_states");
}

/// Lightning counts an epoch as processed before its closing hooks. It counts a step for each optimizer that makes
/// one, where fulmen counts one for the batch.
inline State progress_from_lightning(const State& checkpoint, std::int64_t optimizers) {
  const State& loop = checkpoint.at("loops").at("fit_loop");
  const State& epochs = loop.at("epoch_progress").at("current");
  const State& batches = loop.at("epoch_loop.batch_progress");
  const std::int64_t steps = saved_count(checkpoint, "global_step");
  const bool is_in_epoch = saved_count(epochs, "started") > saved_count(epochs, "processed");
  const bool is_exhausted = is_in_epoch && batches.at("is_last_batch").as<bool>();
  return {{"next", static_cast<int>(is_in_epoch ? Next::validation : Next::start_epoch)},
          {"epoch", epochs.at("processed")},
          {"global_step", optimizers > 1 ? std::min(steps, saved_count(batches.at("total"), "processed")) : steps},
          {"batches", is_in_epoch ? saved_count(batches.at("current"), "processed") : 0},
          {"total_batches", batches.at("total").at("processed")},
          {"window_batches", 0},
          {"exhausted", is_exhausted},
          {"seconds", 0.0}};
}

/// `state` is that of a run which has not begun.
inline void convert_from_lightning(State& checkpoint, RunState& state) {
  const std::size_t optimizers = checkpoint.at("optimizer_states").list().size();
  State loop = save_loop_state(state);
  loop["progress"] = progress_from_lightning(checkpoint, static_cast<std::int64_t>(optimizers));
  State updates = OptimizerProgress{false}.state();
  updates["updates"] = loop.at("progress").at("global_step");
  loop["optimizers"] = State::List(optimizers, updates);
  loop["gradients"] = State::List(optimizers, State::List{});
  loop["random"] = State{};
  checkpoint["loop"] = State::List(static_cast<std::size_t>(state.setup.placement.world_size), loop);
  checkpoint["callbacks"] = State::Dict{};  // their states are not those of ours
  const State* scaler = checkpoint.find("MixedPrecision");
  if (scaler != nullptr && scaler->contains("scale")) checkpoint["precision"] = *scaler;
}

/// Some of PyTorch's schedulers keep their first rates only in the optimizer, and each has its own name for its length.
inline State schedule_from_lightning(State schedule, const State& optimizer) {
  State::List rates;
  for (const State& group : optimizer.at("param_groups").list())
    rates.push_back(group.at(group.contains("initial_lr") ? "initial_lr" : "lr"));
  if (!schedule.contains("base_lrs")) schedule["base_lrs"] = std::move(rates);
  for (const char* name : {"T_max", "total_iters", "total_steps"}) {
    if (const State* length = schedule.find(name)) schedule["length"] = *length;
  }
  return schedule;
}

/// An optimizer's state goes by position, and the two models may have registered their parameters in other orders. A
/// group that follows the model's order here is taken to have followed the model's order there.
inline State::List order_from_lightning(const State::List& indices, const std::vector<at::Tensor>& group,
                                        const torch::nn::Module& module, const State& checkpoint) {
  std::unordered_map<const void*, std::size_t> here;
  std::unordered_map<const void*, std::size_t> there;
  const Weights own = own_weights(module);
  const PlainNames plain{own};
  for (const auto& weight : own) here.emplace(weight->unsafeGetTensorImpl(), here.size());
  for (const auto& [name, value] : checkpoint.at("state_dict").dict()) {
    if (const at::Tensor* weight = own.find(plain(name))) there.emplace(weight->unsafeGetTensorImpl(), there.size());
  }
  const auto is_known = [&](const at::Tensor& each) { return there.contains(each.unsafeGetTensorImpl()); };
  const auto place_here = [&](const at::Tensor& each) { return here.at(each.unsafeGetTensorImpl()); };
  const auto place_there = [&](const at::Tensor& each) { return there.at(each.unsafeGetTensorImpl()); };
  if (indices.size() != group.size() || !std::ranges::all_of(group, is_known) ||
      !std::ranges::is_sorted(group, {}, place_here))
    return indices;
  std::vector<at::Tensor> theirs = group;
  std::ranges::sort(theirs, {}, place_there);
  State::List reordered;
  for (const at::Tensor& parameter : group)
    reordered.push_back(
        indices[std::ranges::lower_bound(theirs, place_there(parameter), {}, place_there) - theirs.begin()]);
  return reordered;
}

}  // namespace fulmen::detail

#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include <fulmen/checkpoint/file.hpp>
#include <fulmen/checkpoint/weights.hpp>
#include <fulmen/core/type_name.hpp>
#include <fulmen/hooks/dispatch.hpp>
#include <fulmen/loops/loop_state.hpp>
#include <fulmen/loops/optimizer_set.hpp>
#include <fulmen/module.hpp>

// Gathers a run's state into a checkpoint.

namespace fulmen::detail {

/// Calls `function(callback, key)` for each callback that declares the hook. The key is its `state_key` or its type's
/// name, with a number from the second of a kind on.
template <class Hook, class Run, class Function>
void for_each_keyed_callback(Run& run, Function function) {
  std::map<std::string, int> seen;
  for_each_callback<Hook>(Inside::parts(run).callbacks, [&]<class Callback>(Callback& callback) {
    std::string key = bare_name(type_name<std::remove_const_t<Callback>>());
    if constexpr (requires { callback.state_key(); }) key = callback.state_key();
    const int earlier = seen[key]++;
    function(callback, earlier == 0 ? key : fmt::format("{}#{}", key, earlier));
  });
}

/// The same for the policies and their per-run states.
template <class Hook, class Run, class Function>
void for_each_keyed_policy(Run& run, Function function) {
  static constexpr std::array keys{"accelerator_run", "accelerator",   "strategy_run",
                                   "strategy",        "precision_run", "precision"};
  auto policies = run.accelerator().observers();
  for_each_element(policies, [&]<class Holder>([[maybe_unused]] Holder& holder, [[maybe_unused]] std::size_t index) {
    if constexpr (is_overridden_v<Hook, CallbackIn<Holder>>) {
      with_callback(holder, [&](auto& policy) { function(policy, keys.at(index)); });
    }
  });
}

template <class Result>
State as_state(Result result) {
  static_assert(std::is_convertible_v<Result, State>,
                "fulmen: state_dict must return a fulmen::State. If it is no hook, add `using not_hooks = "
                "fulmen::hook_list<fulmen::hooks::state_dict>;`.");
  return result;
}

/// This rank's loop state, with the gradients of the windows that are open.
template <class Run>
State rank_state(Run& run) {
  RunState& state = state_of(run);
  State saved = state.at_stop ? *state.at_stop : save_loop_state(state);
  State::List gradients;
  run.optimizers().for_each([&](auto& optimizer, std::int64_t index) {
    State::List own;
    if (state.optimizers.at(static_cast<std::size_t>(index)).window.weight > 0) {
      for (const at::Tensor& parameter : optim::parameters(optimizer)) {
        const at::Tensor& gradient = parameter.grad();
        const bool must_be_dense =
            run.world_size() > 1 && gradient.defined() && gradient.is_sparse();  // to cross ranks
        own.emplace_back(must_be_dense ? gradient.to_dense() : gradient);
      }
    }
    gradients.emplace_back(std::move(own));
  });
  saved["gradients"] = std::move(gradients);
  return saved;
}

template <class Run>
State make_checkpoint(Run& run) {
  using Get = hooks::state_dict;
  auto& module = run.module();
  const State own = rank_state(run);
  State checkpoint{{"epoch", own.at("progress").at("epoch")},
                   {"global_step", run.global_step()},
                   {"state_dict", to_state(fulmen::state_dict(module))},
                   {"loop", run.accelerator().all_gather(own)}};
  if constexpr (std::is_base_of_v<Module, typename Run::ModuleType>) {
    if (!module.fulmen::Module::hparams().is_none()) checkpoint["hyper_parameters"] = module.fulmen::Module::hparams();
  }

  State::List optimizers;
  State::List schedules;
  run.optimizers().for_each_entry([&]<class Entry>(Entry& entry, std::int64_t) {
    optimizers.push_back(optim::state_dict(unwrap_optimizer(entry)));
    if constexpr (Specializes<Entry, optim::Scheduled>) schedules.push_back(entry.state_dict());
  });
  checkpoint["optimizer_states"] = std::move(optimizers);
  checkpoint["lr_schedulers"] = std::move(schedules);

  for_each_keyed_policy<Get>(run, [&](auto& policy, const char* key) {
    checkpoint[key] = as_state(call_on_observer<Get>(run, Section::accelerator, policy));
  });
  [[maybe_unused]] const auto save_on_each_rank = [&](const std::string& key, auto& owner) {
    checkpoint[key] = as_state(call_on<Get>(run, owner));
    if (run.world_size() > 1) checkpoint[key + "_by_rank"] = run.accelerator().all_gather(checkpoint.at(key));
  };
  if constexpr (data_has_v<Get, Run>) save_on_each_rank("data_module", Inside::parts(run).data);
  if constexpr (module_has_v<Get, Run>) save_on_each_rank("module", module);
  checkpoint["callbacks"] = State::Dict{};
  for_each_keyed_callback<Get>(run, [&](auto& callback, const std::string& key) {
    checkpoint["callbacks"][key] = as_state(call_on_observer<Get>(run, Section::callback, callback));
  });
  notify<hooks::on_save_checkpoint>(run, checkpoint);
  return checkpoint;
}

/// All ranks call this, the first writes, and all hear if that fails.
template <class Run>
void save_checkpoint(Run& run, const std::filesystem::path& path) {
  if (state_of(run).in_update) {
    misconfigured(
        "[save_checkpoint] was called in the middle of a step, from where no run could resume. Call it in "
        "on_train_batch_end.");
  }
  const State checkpoint = make_checkpoint(run);
  std::exception_ptr failure;
  try {
    if (run.is_global_zero()) write_checkpoint(path, checkpoint);
  } catch (const IoError&) {
    failure = std::current_exception();
  }
  const bool failed = run.world_size() > 1 && run.accelerator().broadcast(failure != nullptr);
  if (failure) std::rethrow_exception(failure);
  if (failed) throw IoError{path, "rank 0 could not write the checkpoint; its own error gives the cause"};
}

}  // namespace fulmen::detail

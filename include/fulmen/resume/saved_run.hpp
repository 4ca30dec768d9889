#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>

#include <fulmen/checkpoint/ranks.hpp>
#include <fulmen/protocol/module.hpp>
#include <fulmen/resume/module_changes.hpp>
#include <fulmen/resume/optimizer_setup.hpp>
#include <fulmen/resume/wind_down.hpp>
#include <fulmen/run/context.hpp>
#include <fulmen/weights/checkpoint_weights.hpp>

namespace fulmen::detail {

/// The module, the data module, a callback or a policy, with its own `state_dict` and `load_state_dict`.
struct Party {
  enum class Role : std::uint8_t { policy, data_module, module, callback };

  Role role;
  std::string key;            ///< In the checkpoint, or for a callback in its entry "callbacks".
  std::string policy_name{};  ///< By which a strategy in a `Stack` is known.
  bool is_stacked = false;
  bool is_logger = false;
  bool is_saver = false;
  void* parts = nullptr;
  void* object = nullptr;
  State (*get)(void* parts, void* object) = nullptr;
  void (*set)(void* parts, void* object, const State&) = nullptr;

  [[nodiscard]] State save() const { return get(parts, object); }
  void load(const State& state) const { set(parts, object, state); }
};

/// One optimizer, with its schedule if it has one.
struct SavedOptimizer {
  void* entry;
  bool streams;  ///< It can take its state a tensor at a time, since no code of the user's sees them.
  ParameterGroups (*groups)(void* entry);
  State (*get)(void* entry);
  void (*set)(void* entry, const State&);
  void (*add_groups)(void* entry, const State& setup, const torch::nn::Module&);
  State (*get_schedule)(void* entry);  ///< Null without a schedule.
  /// Restores the schedule, and goes on as if the groups had begun at the rates that are given.
  void (*set_rates)(void* entry, const State& schedule, const std::vector<std::optional<double>>& rates);

  [[nodiscard]] std::vector<at::Tensor> parameters() const;
};

/// What a run keeps only for its checkpoints.
struct ResumeRecord {
  ResumeRecord();
  ResumeRecord(const ResumeRecord&) = delete;
  ResumeRecord& operator=(const ResumeRecord&) = delete;
  ~ResumeRecord();

  ModuleChanges module_changes;
  Fingerprints first_weights;
  State data_state_before;  ///< Of the data module, while an evaluation has lent it a checkpoint's.
  WindDown wind_down;
};

/// A run with its types erased, so that saving and restoring are compiled once. `describe` makes one.
struct SavedRun {
  SavedRun(RunContext& its_context, RunState& its_state, torch::nn::Module& its_module, ResumeRecord& its_record,
           const std::vector<ConfiguredOptimizer>& its_setups, Ranks its_ranks);
  SavedRun(SavedRun&&) noexcept;
  ~SavedRun();

  /// Appends `#1`, `#2` and so on to a callback's key if earlier callbacks have that key too.
  void add(Party party);
  void add(const SavedOptimizer& optimizer);

  RunContext& run;
  RunState& state;
  torch::nn::Module& module;
  ResumeRecord& record;
  const std::vector<ConfiguredOptimizer>& configured;
  Ranks ranks;
  Module* with_hparams = nullptr;  ///< The module, if it is one of fulmen's.
  std::vector<Party> parties;
  std::vector<SavedOptimizer> optimizers;
  std::string strategy_name;
  bool keeps_gradients = false;  ///< The module clears its gradients itself, so they may span several updates.
  bool may_close_twice = false;  ///< A resume could not undo what the hooks that close an epoch have done.

  void* parts = nullptr;
  State (*get_outputs)(void* parts) = nullptr;  ///< Null without a `training_epoch_end`.
  void (*set_outputs)(void* parts, const State&) = nullptr;
  bool (*keeps_state_of)(void* parts, const at::Tensor& parameter) = nullptr;  ///< Null if each rank keeps all.
};

}  // namespace fulmen::detail

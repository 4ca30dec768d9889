#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <fulmen/optim/detail/fused_batch.hpp>
#include <fulmen/optim/param_group.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

template <class Options>
struct UpdateRule;

/// All that SGD, Adam, AdamW and Muon share. What differs is in update_rules.hpp.
template <class RuleOptions>
class FusedOptimizer {
 public:
  /// The options of one group.
  using Options = RuleOptions;
  /// Parameters and their options.
  using Group = optim::ParamGroup<Options>;

  /// One group. A tensor that is listed twice is updated once.
  explicit FusedOptimizer(std::vector<at::Tensor> parameters, Options options = {});

  /// Several groups: `{{body, {.lr = 1e-4}}, {head, {.lr = 1e-2}}}`.
  FusedOptimizer(std::initializer_list<Group> groups) : FusedOptimizer(std::vector<Group>(groups)) {}

  /// Groups that were put together at run time.
  explicit FusedOptimizer(const std::vector<Group>& groups);

  // No copies: they would share their buffers.
  FusedOptimizer(FusedOptimizer&&) noexcept;
  FusedOptimizer& operator=(FusedOptimizer&&) noexcept;
  ~FusedOptimizer();

  /// Adds parameters, such as those of a layer that was frozen so far. A group whose state has been loaded is not
  /// added again, since the code that added it may run once more after a resume.
  void add_param_group(const Group& group);

  /// The groups, whose options may be changed between steps.
  [[nodiscard]] std::span<Group> param_groups() noexcept { return groups_; }
  [[nodiscard]] std::span<const Group> param_groups() const noexcept { return groups_; }

  /// Updates every parameter that has a gradient.
  void step();

  /// Calls `closure`, which makes the gradients, then steps. Returns the closure's loss.
  at::Tensor step(auto&& closure) {
    at::Tensor loss = closure();
    step();
    return loss;
  }

  /// Has the next `step` change nothing if `flag` holds 1. The flag is a float32 scalar on the parameters' device,
  /// which the host never reads. False, and nothing is arranged, if some gradient does not suit the fused kernel.
  [[nodiscard]] bool skip_step_if(const at::Tensor& flag);

  /// Leaves the next `step` of some parameters to the caller, such as a backward pass that is about to make their whole
  /// gradients. For each dense one that `wants(parameter)`, `take` gets a `DelegatedUpdate`, which it must carry out.
  void delegate_step(c10::function_ref<bool(const at::Tensor&)> wants,
                     c10::function_ref<void(const optim::DelegatedUpdate<Options>&)> take);

  /// Whether `delegate_step` has left the next `step` nothing to do.
  [[nodiscard]] bool has_delegated_all() const;

  /// Drops the gradients, leaving them undefined.
  void zero_grad();

  /// Options and buffers in PyTorch's layout. As there, the tensors are the live ones, not copies.
  [[nodiscard]] State state_dict() const;

  /// Restores options and buffers, or throws `StateError` and changes nothing.
  void load_state_dict(const State& state);

 private:
  using Rule = UpdateRule<Options>;

  /// One parameter's state.
  struct Slot {
    std::int64_t step = 0;
    OptimizerBuffers buffers;
    bool delegated = false;  // the coming step leaves it alone
    at::Tensor device_step;  // if defined, it counts in place of `step`

    void read_step() {
      if (device_step.defined()) step = std::exchange(device_step, {}).template item<std::int64_t>();
    }
  };

  static UpdateCount begin_update(const at::Tensor& parameter, Slot& slot, std::span<at::Tensor> buffers, bool fusable,
                                  bool may_be_skipped = false);

  void update(const Options& options, const at::Tensor& parameter, Slot& slot);

  void flush(const Options& options);

  std::vector<Group> groups_;
  std::vector<Slot> slots_;  // One per parameter, through all groups.
  std::size_t loaded_groups_ = 0;
  std::optional<at::Tensor> skip_;
  FusedBatch batch_;
};

}  // namespace fulmen::detail

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/optim/detail/fused_batch.hpp>
#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/detail/state_fields.hpp>
#include <fulmen/optim/detail/state_layout.hpp>
#include <fulmen/optim/detail/unfused.hpp>
#include <fulmen/optim/param_group.hpp>
#include <fulmen/tensor/gradients.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

/// All that SGD, Adam, AdamW and Muon share. `Rule` supplies the options, the names of the buffers and the arithmetic,
/// once for a batch of dense tensors (`update_fused`) and once for any single tensor (`update_one`).
template <class Rule>
class FusedOptimizer {
 public:
  /// The options of one group.
  using Options = Rule::Options;
  /// Parameters and their options.
  using Group = optim::ParamGroup<Options>;

  /// One group. A tensor that is listed twice is updated once.
  explicit FusedOptimizer(std::vector<at::Tensor> parameters, Options options = {}) {
    add_param_group({std::move(parameters), options});
  }

  /// Several groups: `{{body, {.lr = 1e-4}}, {head, {.lr = 1e-2}}}`.
  FusedOptimizer(std::initializer_list<Group> groups) : FusedOptimizer(std::vector<Group>(groups)) {}

  /// Groups that were put together at run time.
  explicit FusedOptimizer(const std::vector<Group>& groups) {
    if (groups.empty()) misconfigured("[{}] got no parameter groups. Pass the module's parameters().", Rule::name);
    for (const Group& group : groups) add_param_group(group);
  }

  FusedOptimizer(FusedOptimizer&&) noexcept = default;  // No copies: they would share their buffers.
  FusedOptimizer& operator=(FusedOptimizer&&) noexcept = default;

  /// Adds parameters, such as those of a layer that was frozen so far. A group whose state has been loaded is not
  /// added again, since the code that added it may run once more after a resume.
  FULMEN_DETAIL_PREBUILT void add_param_group(const Group& group) {
    Rule::validate(group.options);
    check_parameters(group.params);
    const auto is_loaded = [&](const Group& known) {
      return std::ranges::equal(known.params, distinct(group.params), &at::Tensor::is_same);
    };
    if (std::ranges::any_of(param_groups().first(loaded_groups_), is_loaded)) return;
    GroupMembership membership;
    for (std::size_t i = 0; i < groups_.size(); ++i) membership.claim(Rule::name, groups_[i].params, i);
    groups_.push_back({membership.claim(Rule::name, group.params, groups_.size()), group.options});
    slots_.resize(slots_.size() + groups_.back().params.size());
  }

  /// The groups, whose options may be changed between steps.
  [[nodiscard]] std::span<Group> param_groups() noexcept { return groups_; }
  [[nodiscard]] std::span<const Group> param_groups() const noexcept { return groups_; }

  /// Updates every parameter that has a gradient.
  FULMEN_DETAIL_PREBUILT void step() {
    for (const Group& group : groups_) Rule::validate(group.options);
    const c10::NoGradGuard no_grad;
    batch_.clear();  // An exception may have left it filled.
    batch_.skip = std::exchange(skip_, std::nullopt);
    auto slot = slots_.begin();
    for (const Group& group : groups_) {
      for (const at::Tensor& parameter : group.params) update(group.options, parameter, *slot++);
      flush(group.options);
    }
  }

  /// Calls `closure`, which makes the gradients, then steps. Returns the closure's loss.
  at::Tensor step(auto&& closure) {
    at::Tensor loss = closure();
    step();
    return loss;
  }

  /// Has the next `step` change nothing if `flag`, a float32 scalar on the parameters' device, holds 1 and not 0. The
  /// host never reads it. False, and nothing is arranged, if some gradient does not suit the fused kernel.
  [[nodiscard]] FULMEN_DETAIL_PREBUILT bool skip_step_if(const at::Tensor& flag) {
    auto next = slots_.begin();
    for (const Group& group : groups_) {
      for (const at::Tensor& parameter : group.params) {
        const bool is_ordinary = (next++)->buffers[0].defined() || Rule::starts_from_zeros(group.options);
        if (!parameter.grad().defined()) continue;
        if (!is_ordinary || !is_fusable(parameter) || !suits_kernel(parameter) || parameter.device() != flag.device())
          return false;
      }
    }
    skip_ = skip_ ? skip_->maximum(flag) : flag;
    return true;
  }

  /// Leaves the next `step` of some parameters to the caller, such as a backward pass that is about to make their whole
  /// gradients. For each dense one that `wants(parameter)`, `take` gets a `DelegatedUpdate`, which it must carry out.
  void delegate_step(const auto& wants, const auto& take) {
    for (const Group& group : groups_) Rule::validate(group.options);
    auto next = slots_.begin();
    for (const Group& group : groups_) {
      for (const at::Tensor& parameter : group.params) {
        Slot& slot = *next++;
        if (!parameter.requires_grad() || !is_fusable(parameter) || !wants(parameter)) continue;
        const std::span buffers{slot.buffers.data(), Rule::buffer_count(group.options)};
        const UpdateCount count = begin_update(parameter, slot, buffers, true);
        take(optim::DelegatedUpdate<Options>{parameter, group.options, buffers, count.step, count.is_first});
        parameter.unsafeGetTensorImpl()->bump_version();
        slot.delegated = true;
      }
    }
  }

  /// Drops the gradients, leaving them undefined.
  void zero_grad() {
    for (const Group& group : groups_) drop_gradients(group.params);
    for (Slot& slot : slots_) slot.delegated = false;
    skip_.reset();
  }

  /// Options and buffers in PyTorch's layout. As there, the tensors are the live ones, not copies.
  [[nodiscard]] FULMEN_DETAIL_PREBUILT State state_dict() const {
    OptimizerStateBuilder builder;
    auto slot = slots_.begin();
    for (const Group& group : groups_) {
      for (std::size_t i = 0; i < group.params.size(); ++i, ++slot) {
        FieldWriter entry;
        if (slot->buffers[0].defined()) {
          Slot counted = *slot;
          counted.read_step();
          slot_fields(counted, entry);
        }
        builder.add_parameter(std::move(entry.state));
      }
      FieldWriter options;
      Rule::option_fields(group.options, options);
      builder.close_group(std::move(options.state));
    }
    return std::move(builder).finish(Rule::name);
  }

  /// Restores options and buffers, or throws `StateError` and changes nothing.
  FULMEN_DETAIL_PREBUILT void load_state_dict(const State& state) {
    const std::vector<SavedGroup> saved = matching_saved_groups(state, Rule::name, groups_);
    std::vector<Options> options(groups_.size());
    std::vector<Slot> slots;
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      Rule::option_fields(options[g], FieldReader{Rule::name, saved[g].options});
      for (std::size_t i = 0; i < saved[g].entries.size(); ++i) {
        Slot& slot = slots.emplace_back();
        if (const State* entry = saved[g].entries[i]) {
          slot_fields(slot, FieldReader{Rule::name, entry, groups_[g].params[i]});
        }
      }
    }
    for (std::size_t g = 0; g < groups_.size(); ++g) groups_[g].options = options[g];
    slots_ = std::move(slots);
    loaded_groups_ = groups_.size();
  }

 private:
  struct Slot {
    std::int64_t step = 0;
    OptimizerBuffers buffers;
    bool delegated = false;  // the coming step leaves it alone
    at::Tensor device_step;  // if defined, it counts in place of `step`

    void read_step() {
      if (device_step.defined()) step = std::exchange(device_step, {}).template item<std::int64_t>();
    }
  };

  static void slot_fields(auto& slot, auto&& field) {
    const std::size_t required_buffers =
        Rule::buffer_count({});  // An option may have been turned on since the last step.
    if constexpr (Rule::counts_steps) field("step", slot.step);
    for (std::size_t i = 0; i < Rule::buffer_names.size(); ++i) {
      field.buffer(Rule::buffer_names[i], slot.buffers[i], i < required_buffers);
    }
  }

  static void check_parameters(const std::vector<at::Tensor>& parameters) {
    if (parameters.empty()) {
      misconfigured("[{}] got an empty list of parameters. Register them with register_module or register_parameter.",
                    Rule::name);
    }
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (!parameters[i].defined() || !(parameters[i].is_leaf() || parameters[i].retains_grad())) {
        misconfigured("[{}] parameter {} is undefined or computed from other tensors. Pass leaf tensors.", Rule::name,
                      i);
      }
      if constexpr (requires { Rule::check_parameter(parameters[i]); }) Rule::check_parameter(parameters[i]);
    }
  }

  // Buffers are made on first use, and follow a parameter that was cast, moved or laid out anew since.
  static void conform(at::Tensor& buffer, const at::Tensor& parameter, bool fusable) {
    if (!buffer.defined()) {
      buffer = at::zeros_like(parameter);
    } else if (buffer.sizes() != parameter.sizes()) {
      misconfigured(
          "[{}] a parameter changed shape from {} to {}. Change its rows with keep_rows or append_rows, or build a new "
          "optimizer for it.",
          Rule::name, c10::str(buffer.sizes()), c10::str(parameter.sizes()));
    } else if (!(fusable ? has_same_layout(parameter, buffer) : has_same_type_and_device(parameter, buffer))) {
      buffer = at::empty_like(parameter).copy_(buffer);
    }
  }

  static UpdateCount begin_update(const at::Tensor& parameter, Slot& slot, std::span<at::Tensor> buffers, bool fusable,
                                  bool may_be_skipped = false) {
    const bool is_first = !buffers.empty() && !buffers.front().defined();
    for (at::Tensor& buffer : buffers) conform(buffer, parameter, fusable);
    if (Rule::counts_steps && may_be_skipped) {
      if (!slot.device_step.defined()) slot.device_step = parameter.new_full({}, slot.step, at::kFloat);
      slot.device_step = slot.device_step.to(parameter.device());
      return {0, is_first};
    }
    slot.read_step();
    return {Rule::counts_steps ? ++slot.step : 0, is_first};
  }

  static bool suits_kernel(const at::Tensor& parameter) {
    return has_same_layout(parameter, parameter.grad()) && Rule::has_kernel(parameter);
  }

  void update(const Options& options, const at::Tensor& parameter, Slot& slot) {
    const at::Tensor& gradient = parameter.grad();
    if (std::exchange(slot.delegated, false) || !gradient.defined()) return;
    const bool fusable = is_fusable(parameter);
    const std::span buffers{slot.buffers.data(), Rule::buffer_count(options)};
    const UpdateCount count = begin_update(parameter, slot, buffers, fusable, batch_.skip.has_value());
    if (fusable && suits_kernel(parameter)) {
      if (!batch_.accepts(parameter, count)) flush(options);
      batch_.add(parameter, buffers, count);
      if (slot.device_step.defined()) batch_.device_steps.push_back(slot.device_step);
    } else {
      update_unfused<Rule>(options, parameter, buffers, count);
    }
  }

  void flush(const Options& options) {
    if (batch_.parameters.empty()) return;
    // The kernels bump no version, and autograd needs that to notice a graph made stale by this step.
    for (const at::Tensor& parameter : batch_.parameters) parameter.unsafeGetTensorImpl()->bump_version();
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    if constexpr (requires { Rule::update_fused(options, batch_); }) Rule::update_fused(options, batch_);
    batch_.clear();
  }

  std::vector<Group> groups_;
  std::vector<Slot> slots_;  // One per parameter, through all groups.
  std::size_t loaded_groups_ = 0;
  std::optional<at::Tensor> skip_;
  FusedBatch batch_;
};

}  // namespace fulmen::detail

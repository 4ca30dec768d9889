#include <algorithm>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <fulmen/optim/adam.hpp>
#include <fulmen/optim/detail/fused_optimizer.hpp>
#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/detail/state_fields.hpp>
#include <fulmen/optim/detail/state_layout.hpp>
#include <fulmen/optim/detail/unfused.hpp>
#include <fulmen/optim/muon.hpp>
#include <fulmen/optim/sgd.hpp>
#include <fulmen/tensor/gradients.hpp>

namespace fulmen::detail {

template <class Rule>
FusedOptimizer<Rule>::FusedOptimizer(std::vector<at::Tensor> parameters, Options options) {
  add_param_group({std::move(parameters), options});
}

template <class Rule>
FusedOptimizer<Rule>::FusedOptimizer(const std::vector<Group>& groups) {
  if (groups.empty()) misconfigured("[{}] got no parameter groups. Pass the module's parameters().", Rule::name);
  for (const Group& group : groups) add_param_group(group);
}

template <class Rule>
FusedOptimizer<Rule>::FusedOptimizer(FusedOptimizer&&) noexcept = default;

template <class Rule>
FusedOptimizer<Rule>& FusedOptimizer<Rule>::operator=(FusedOptimizer&&) noexcept = default;

template <class Rule>
FusedOptimizer<Rule>::~FusedOptimizer() = default;

template <class Rule>
void FusedOptimizer<Rule>::add_param_group(const Group& group) {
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

template <class Rule>
void FusedOptimizer<Rule>::step() {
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

template <class Rule>
bool FusedOptimizer<Rule>::skip_step_if(const at::Tensor& flag) {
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

template <class Rule>
void FusedOptimizer<Rule>::delegate_step(c10::function_ref<bool(const at::Tensor&)> wants,
                                         c10::function_ref<void(const optim::DelegatedUpdate<Options>&)> take) {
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

template <class Rule>
bool FusedOptimizer<Rule>::has_delegated_all() const {
  auto slot = slots_.begin();
  for (const Group& group : groups_) {
    for (const at::Tensor& parameter : group.params) {
      if (!(slot++)->delegated && parameter.grad().defined()) return false;
    }
  }
  return true;
}

template <class Rule>
void FusedOptimizer<Rule>::zero_grad() {
  for (const Group& group : groups_) drop_gradients(group.params);
  for (Slot& slot : slots_) slot.delegated = false;
  skip_.reset();
}

template <class Rule>
State FusedOptimizer<Rule>::state_dict() const {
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

template <class Rule>
void FusedOptimizer<Rule>::load_state_dict(const State& state) {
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

template <class Rule>
void FusedOptimizer<Rule>::slot_fields(auto& slot, auto&& field) {
  const std::size_t required_buffers =
      Rule::buffer_count({});  // An option may have been turned on since the last step.
  if constexpr (Rule::counts_steps) field("step", slot.step);
  for (std::size_t i = 0; i < Rule::buffer_names.size(); ++i) {
    field.buffer(Rule::buffer_names[i], slot.buffers[i], i < required_buffers);
  }
}

template <class Rule>
void FusedOptimizer<Rule>::check_parameters(const std::vector<at::Tensor>& parameters) {
  if (parameters.empty()) {
    misconfigured("[{}] got an empty list of parameters. Register them with register_module or register_parameter.",
                  Rule::name);
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].defined() || !(parameters[i].is_leaf() || parameters[i].retains_grad())) {
      misconfigured("[{}] parameter {} is undefined or computed from other tensors. Pass leaf tensors.", Rule::name, i);
    }
    if constexpr (requires { Rule::check_parameter(parameters[i]); }) Rule::check_parameter(parameters[i]);
  }
}

template <class Rule>
void FusedOptimizer<Rule>::conform(at::Tensor& buffer, const at::Tensor& parameter, bool fusable) {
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

template <class Rule>
UpdateCount FusedOptimizer<Rule>::begin_update(const at::Tensor& parameter, Slot& slot, std::span<at::Tensor> buffers,
                                               bool fusable, bool may_be_skipped) {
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

template <class Rule>
bool FusedOptimizer<Rule>::suits_kernel(const at::Tensor& parameter) {
  return has_same_layout(parameter, parameter.grad()) && Rule::has_kernel(parameter);
}

template <class Rule>
void FusedOptimizer<Rule>::update(const Options& options, const at::Tensor& parameter, Slot& slot) {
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

template <class Rule>
void FusedOptimizer<Rule>::flush(const Options& options) {
  if (batch_.parameters.empty()) return;
  // The kernels bump no version, and autograd needs that to notice a graph made stale by this step.
  for (const at::Tensor& parameter : batch_.parameters) parameter.unsafeGetTensorImpl()->bump_version();
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if constexpr (requires { Rule::update_fused(options, batch_); }) Rule::update_fused(options, batch_);
  batch_.clear();
}

template class FusedOptimizer<AdamRule<optim::AdamOptions>>;
template class FusedOptimizer<AdamRule<optim::AdamWOptions>>;
template class FusedOptimizer<MuonRule>;
template class FusedOptimizer<SgdRule>;

}  // namespace fulmen::detail

#include <algorithm>

#include <ATen/OpMathType.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/optim/detail/fused_optimizer.hpp>
#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/detail/state_layout.hpp>
#include <fulmen/optim/detail/update_rules.hpp>
#include <fulmen/tensor/gradients.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

namespace {

/// Updates one parameter of any layout with ordinary operations. Like the fused kernels it computes 16-bit types in
/// float32, where Adam's `eps` does not vanish. Like PyTorch it treats a complex number as two real ones.
template <class Rule>
void update_unfused(const typename Rule::Options& options, const at::Tensor& parameter,
                    std::span<const at::Tensor> buffers, UpdateCount count) {
  at::Tensor gradient = parameter.grad();
  if (gradient.layout() != at::kStrided) {
    if (Rule::update_sparse(options, parameter, gradient)) return;
    gradient = gradient.to_dense();
  }
  const at::ScalarType type = at::toOpMathType(parameter.scalar_type());
  const auto widened = [&](const at::Tensor& tensor) { return as_real(tensor.to(parameter.device(), type)); };
  const at::Tensor wide_parameter = widened(parameter);
  OptimizerBuffers wide_buffers;
  for (std::size_t i = 0; i < buffers.size(); ++i) wide_buffers[i] = widened(buffers[i]);
  gradient = widened(gradient.resolve_conj());
  if constexpr (requires { options.maximize; }) {
    if (options.maximize) gradient = gradient.neg();
  }

  Rule::update_one(options, wide_parameter, gradient, wide_buffers, count);

  if (type == parameter.scalar_type()) return;
  const auto store = [](const at::Tensor& target, const at::Tensor& wide) { as_real(target).copy_(wide); };
  store(parameter, wide_parameter);
  for (std::size_t i = 0; i < buffers.size(); ++i) store(buffers[i], wide_buffers[i]);
}

template <class Rule>
void slot_fields(auto& slot, auto&& field) {
  // Only the default options' buffers must be there, since an option may have been turned on after the last step.
  const std::size_t required_buffers = Rule::buffer_count({});
  if constexpr (Rule::counts_steps) field("step", slot.step);
  for (std::size_t i = 0; i < Rule::buffer_names.size(); ++i) {
    field.buffer(Rule::buffer_names[i], slot.buffers[i], i < required_buffers);
  }
}

template <class Rule>
void check_parameters(const std::vector<at::Tensor>& parameters) {
  if (parameters.empty()) {
    misconfigured("[{}] got an empty list of parameters. Register them with register_module or register_parameter.",
                  Rule::name);
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].defined() || !(parameters[i].is_leaf() || parameters[i].retains_grad())) {
      misconfigured("[{}] parameter {} is undefined or computed from other tensors. Pass leaf tensors.", Rule::name, i);
    }
    Rule::check_parameter(parameters[i]);
  }
}

/// Buffers are made on first use, and follow a parameter that was cast, moved or laid out anew since.
template <class Rule>
void conform_buffer(at::Tensor& buffer, const at::Tensor& parameter, bool fusable) {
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
bool suits_kernel(const at::Tensor& parameter) {
  return has_same_layout(parameter, parameter.grad()) && Rule::has_kernel(parameter);
}

}  // namespace

template <class O>
FusedOptimizer<O>::FusedOptimizer(std::vector<at::Tensor> parameters, Options options) {
  add_param_group({std::move(parameters), options});
}

template <class O>
FusedOptimizer<O>::FusedOptimizer(const std::vector<Group>& groups) {
  if (groups.empty()) misconfigured("[{}] got no parameter groups. Pass the module's parameters().", Rule::name);
  for (const Group& group : groups) add_param_group(group);
}

template <class O>
FusedOptimizer<O>::FusedOptimizer(FusedOptimizer&&) noexcept = default;

template <class O>
FusedOptimizer<O>& FusedOptimizer<O>::operator=(FusedOptimizer&&) noexcept = default;

template <class O>
FusedOptimizer<O>::~FusedOptimizer() = default;

template <class O>
void FusedOptimizer<O>::add_param_group(const Group& group) {
  Rule::validate(group.options);
  check_parameters<Rule>(group.params);
  const auto is_loaded = [&](const Group& known) {
    return std::ranges::equal(known.params, distinct(group.params), &at::Tensor::is_same);
  };
  if (std::ranges::any_of(param_groups().first(loaded_groups_), is_loaded)) return;
  GroupMembership membership;
  for (std::size_t i = 0; i < groups_.size(); ++i) membership.claim(Rule::name, groups_[i].params, i);
  groups_.push_back({membership.claim(Rule::name, group.params, groups_.size()), group.options});
  slots_.resize(slots_.size() + groups_.back().params.size());
}

template <class O>
void FusedOptimizer<O>::step() {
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

template <class O>
bool FusedOptimizer<O>::skip_step_if(const at::Tensor& flag) {
  auto next = slots_.begin();
  for (const Group& group : groups_) {
    for (const at::Tensor& parameter : group.params) {
      const bool is_ordinary = (next++)->buffers[0].defined() || Rule::starts_from_zeros(group.options);
      if (!parameter.grad().defined()) continue;
      if (!is_ordinary || !is_fusable(parameter) || !suits_kernel<Rule>(parameter) ||
          parameter.device() != flag.device())
        return false;
    }
  }
  skip_ = skip_ ? skip_->maximum(flag) : flag;
  return true;
}

template <class O>
void FusedOptimizer<O>::delegate_step(c10::function_ref<bool(const at::Tensor&)> wants,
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

template <class O>
bool FusedOptimizer<O>::has_delegated_all() const {
  auto slot = slots_.begin();
  for (const Group& group : groups_) {
    for (const at::Tensor& parameter : group.params) {
      if (!(slot++)->delegated && parameter.grad().defined()) return false;
    }
  }
  return true;
}

template <class O>
void FusedOptimizer<O>::zero_grad() {
  for (const Group& group : groups_) drop_gradients(group.params);
  for (Slot& slot : slots_) slot.delegated = false;
  skip_.reset();
}

template <class O>
State FusedOptimizer<O>::state_dict() const {
  OptimizerStateBuilder builder;
  auto slot = slots_.begin();
  for (const Group& group : groups_) {
    for (std::size_t i = 0; i < group.params.size(); ++i, ++slot) {
      FieldWriter entry;
      if (slot->buffers[0].defined()) {
        Slot counted = *slot;
        counted.read_step();
        slot_fields<Rule>(counted, entry);
      }
      builder.add_parameter(std::move(entry.state));
    }
    FieldWriter options;
    Rule::option_fields(group.options, options);
    builder.close_group(std::move(options.state));
  }
  return std::move(builder).finish(Rule::name);
}

template <class O>
void FusedOptimizer<O>::load_state_dict(const State& state) {
  const std::vector<SavedGroup> saved = matching_saved_groups(state, Rule::name, groups_);
  std::vector<Options> options(groups_.size());
  std::vector<Slot> slots;
  for (std::size_t g = 0; g < groups_.size(); ++g) {
    Rule::option_fields(options[g], FieldReader{Rule::name, saved[g].options});
    for (std::size_t i = 0; i < saved[g].entries.size(); ++i) {
      Slot& slot = slots.emplace_back();
      if (const State* entry = saved[g].entries[i]) {
        slot_fields<Rule>(slot, FieldReader{Rule::name, entry, groups_[g].params[i]});
      }
    }
  }
  for (std::size_t g = 0; g < groups_.size(); ++g) groups_[g].options = options[g];
  slots_ = std::move(slots);
  loaded_groups_ = groups_.size();
}

template <class O>
UpdateCount FusedOptimizer<O>::begin_update(const at::Tensor& parameter, Slot& slot, std::span<at::Tensor> buffers,
                                            bool fusable, bool may_be_skipped) {
  const bool is_first = !buffers.empty() && !buffers.front().defined();
  for (at::Tensor& buffer : buffers) conform_buffer<Rule>(buffer, parameter, fusable);
  if (Rule::counts_steps && may_be_skipped) {
    if (!slot.device_step.defined()) slot.device_step = parameter.new_full({}, slot.step, at::kFloat);
    slot.device_step = slot.device_step.to(parameter.device());
    return {0, is_first};
  }
  slot.read_step();
  return {Rule::counts_steps ? ++slot.step : 0, is_first};
}

template <class O>
void FusedOptimizer<O>::update(const Options& options, const at::Tensor& parameter, Slot& slot) {
  const at::Tensor& gradient = parameter.grad();
  if (std::exchange(slot.delegated, false) || !gradient.defined()) return;
  const bool fusable = is_fusable(parameter);
  const std::span buffers{slot.buffers.data(), Rule::buffer_count(options)};
  const UpdateCount count = begin_update(parameter, slot, buffers, fusable, batch_.skip.has_value());
  if (fusable && suits_kernel<Rule>(parameter)) {
    if (!batch_.accepts(parameter, count)) flush(options);
    batch_.add(parameter, buffers, count);
    if (slot.device_step.defined()) batch_.device_steps.push_back(slot.device_step);
  } else {
    update_unfused<Rule>(options, parameter, buffers, count);
  }
}

template <class O>
void FusedOptimizer<O>::flush(const Options& options) {
  if (batch_.parameters.empty()) return;
  // The kernels bump no version, and autograd needs that to notice a graph made stale by this step.
  for (const at::Tensor& parameter : batch_.parameters) parameter.unsafeGetTensorImpl()->bump_version();
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if constexpr (requires { Rule::update_fused(options, batch_); }) Rule::update_fused(options, batch_);
  batch_.clear();
}

template class FusedOptimizer<optim::AdamOptions>;
template class FusedOptimizer<optim::AdamWOptions>;
template class FusedOptimizer<optim::MuonOptions>;
template class FusedOptimizer<optim::SGDOptions>;

}  // namespace fulmen::detail

#pragma once

// The stand-in's operations: the CPU's kernels, on the terms of CUDA's.

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/ForeachUtils.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>

#include "memory.hpp"

namespace stand_in {

/// While this is set, every other matrix product of a backward pass is off by one ulp, as sums by atomics may be.
inline bool products_jitter = false;

inline const at::Generator& generator_of(c10::DeviceIndex device) {
  static const std::array generators{at::detail::createCPUGenerator(1), at::detail::createCPUGenerator(2)};
  return generators.at(device < 0 ? current_device : device);
}

inline at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  const std::scoped_lock lock{mutex};
  const std::size_t lane = lane_of(current_stream((from.is_cuda() ? from : to).device()));
  const std::size_t target = to.is_cuda() ? lane_of(current_stream(to.device())) : lane;
  learn(clock_of(lane), clock_of(target));  // between two devices, each one's stream waits for the other's
  counts.overlapping_uploads += from.is_cpu() && runs_beside_other_work(lane) ? 1 : 0;
  launch(lane);
  if (from.is_cuda()) use(from, lane, /*writes=*/false);
  if (to.is_cuda()) use(to, lane, /*writes=*/true);
  learn(clock_of(target), clock_of(lane));
  if (to.is_cuda() != from.is_cuda() && to.numel() > 0) {
    const bool is_pinned = pinned.contains((to.is_cuda() ? from : to).storage().data());
    if (!non_blocking || !is_pinned)
      wait_for(clock_of(lane), to.is_cuda() ? "a copy to the device" : "a copy to the host");
  }
  const c10::impl::ExcludeDispatchKeyGuard below_autograd{c10::autograd_dispatch_keyset_with_ADInplaceOrView};
  seen_from_host(to).copy_(seen_from_host(from));
  return to;
}

inline void record_stream(at::Tensor& tensor, c10::Stream stream) {
  device_allocator.recordStream(tensor.storage().data_ptr(), stream);
}

/// One call of an operation, with host tensors in place of the device's.
class Call {
 public:
  Call(const c10::OperatorHandle& op, c10::Stack& stack)
      : op_{op}, name_{op.schema().name()}, stack_{stack}, first_{stack.size() - op.schema().arguments().size()} {}

  void run() {
    if (name_.starts_with("aten::_fused_")) check_fused_lists();
    for (std::size_t i = first_; i < stack_.size(); ++i) bring_to_host(stack_[i], op_.schema().arguments()[i - first_]);
    if (!device_) device_.emplace(c10::kCUDA, current_device);
    const std::size_t lane = lane_of(current_stream(*device_));
    const bool computes = this->computes();
    if (computes) launch(lane);
    for (const auto& [tensor, alias, is_written] : tensors_) {
      if (computes) use(tensor, lane, is_written);
    }
    if (needs_values_on_host()) wait_for(clock_of(lane), name_);
    run_on_host();
    follow_changes();
    for (std::size_t i = first_; i < stack_.size(); ++i) {
      replace_tensors(stack_[i], [&](const at::Tensor& result) {
        const auto given = std::ranges::find_if(tensors_, [&](const Pair& pair) { return pair.alias.is_same(result); });
        if (given != tensors_.end()) return given->tensor;
        at::Tensor made = over(device_storage(result.storage()), result);
        if (computes) use(made, lane, /*writes=*/true);
        return made;
      });
    }
  }

 private:
  struct Pair {
    at::Tensor tensor;
    at::Tensor alias;
    bool is_written;
  };

  static void replace_tensors(c10::IValue& value, const auto& replace) {
    if (value.isTensor() && value.toTensor().defined()) value = replace(at::Tensor{value.toTensor()});
    if (!value.isList()) return;
    const c10::List<c10::IValue> list = value.toList().copy();
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (list.get(i).isTensor() && list.get(i).toTensor().defined()) list.set(i, replace(list.get(i).toTensor()));
    }
    value = list;
  }

  void check_fused_lists() const {
    TORCH_CHECK(at::native::check_fast_path_restrictions(
                    {stack_[first_].toTensorVector(), stack_[first_ + 1].toTensorVector()}),
                name_, " needs parameters and gradients of one type, device and layout");
  }

  void bring_to_host(c10::IValue& value, const c10::Argument& argument) {
    if (value.isDevice() && value.toDevice().is_cuda()) {
      device_ = current_stream(value.toDevice()).device();
      value = c10::Device{c10::kCPU};
    }
    if (value.isStorage() && value.toStorage().device().is_cuda()) value = host_storage(value.toStorage());
    const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    replace_tensors(value, [&](const at::Tensor& tensor) {
      const bool is_index = argument.name() == "indices" && name_.find("index") != std::string::npos;
      reads_mask_ |= is_index && (tensor.is_cpu() || tensor.scalar_type() == at::kBool);
      const bool takes_scalars = !name_.starts_with("aten::_fused_") && !name_.starts_with("aten::_amp_");
      if (tensor.is_cpu() && (is_index || (tensor.dim() == 0 && !is_written && takes_scalars))) return tensor;
      TORCH_CHECK(tensor.is_cuda() && device_.value_or(tensor.device()) == tensor.device(),
                  "Expected all tensors to be on the same device, but ", name_, " has '", argument.name(), "' on ",
                  tensor.device());
      device_ = tensor.device();
      for (Pair& known : tensors_) {
        if (!known.tensor.is_same(tensor)) continue;
        known.is_written |= is_written;
        return known.alias;
      }
      return tensors_.emplace_back(Pair{tensor, over(host_storage(tensor.storage()), tensor), is_written}).alias;
    });
  }

  c10::Storage host_storage(const c10::Storage& storage) {
    for (const auto& [own, alias] : storages_) {
      if (own.is_alias_of(storage)) return alias;
    }
    return storages_.emplace_back(storage, seen_from_host(storage)).second;
  }

  c10::Storage device_storage(const c10::Storage& storage) {
    for (const auto& [own, alias] : storages_) {
      if (alias.is_alias_of(storage)) return own;
    }
    const c10::Storage made{c10::Storage::use_byte_size_t{}, storage.nbytes(), adopt(storage, *device_),
                            &device_allocator, /*resizable=*/true};
    return storages_.emplace_back(made, storage).first;
  }

  [[nodiscard]] bool computes() const {
    const auto& results = op_.schema().returns();
    const bool is_view = !results.empty() && results[0].alias_info() != nullptr && !results[0].alias_info()->isWrite();
    return !is_view && !name_.starts_with("aten::empty") && !op_.hasTag(at::Tag::inplace_view);
  }

  [[nodiscard]] bool needs_values_on_host() const {
    return reads_mask_ || op_.hasTag(at::Tag::data_dependent_output) ||
           (op_.hasTag(at::Tag::dynamic_output_shape) && name_ != "aten::index");
  }

  void run_on_host() {
    const c10::impl::ExcludeDispatchKeyGuard plain{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                   c10::autocast_dispatch_keyset};
    // Only CUDA's softmax takes float16 and gives float32, and only its backward does the reverse.
    if (name_.ends_with("_softmax") && stack_[first_ + 2].isBool() && stack_[first_ + 2].toBool()) {
      stack_[first_] = stack_[first_].toTensor().to(at::kFloat);
      stack_[first_ + 2] = false;
    }
    at::Tensor narrow;
    if (name_.ends_with("softmax_backward_data") && stack_.back().isTensor()) {
      const at::Tensor gradient = stack_[first_].toTensor();
      narrow = std::exchange(stack_.back(), gradient.new_empty(gradient.sizes())).toTensor();
      stack_[first_ + 3] = gradient.scalar_type();
    }
    // CUDA's writes the mean straight to its result, and the CPU's resizes that twice, with a warning.
    if (name_ == "aten::mse_loss" && stack_.back().isTensor()) {
      narrow = std::exchange(stack_.back(), stack_.back().toTensor().new_empty({0})).toTensor();
    }
    op_.hasTag(at::Tag::nondeterministic_seeded) ? draw_on_host() : op_.redispatchBoxed(cpu, &stack_);
    if (narrow.defined()) stack_.back() = narrow.copy_(stack_.back().toTensor());
    if (products_jitter && name_ == "aten::mm" && torch::autograd::get_current_node() && counts.launches % 2 == 0)
      *static_cast<unsigned char*>(stack_.back().toTensor().data_ptr()) ^= 1U;
  }

  void draw_on_host() {
    at::Generator host = at::detail::getDefaultCPUGenerator();
    at::Generator own = generator_of(device_->index());
    const auto afterwards = c10::make_scope_exit([&, before = host.get_state()] {
      own.set_state(host.get_state());
      host.set_state(before);
    });
    host.set_state(own.get_state());
    op_.redispatchBoxed(cpu, &stack_);
  }

  /// An operation may have resized its arguments, or given them other memory.
  void follow_changes() {
    for (const auto& [own, alias] : storages_) {
      if (flip(own.data()) == alias.data()) continue;
      own.set_data_ptr_noswap(adopt(alias, *device_));
      own.set_nbytes(alias.nbytes());
    }
    for (const auto& [tensor, alias, is_written] : tensors_) {
      if (!is_written) continue;
      c10::TensorImpl& own = *tensor.unsafeGetTensorImpl();
      if (const auto storage = device_storage(alias.storage()); !storage.is_alias_of(tensor.storage()))
        own.set_storage_keep_dtype(storage);
      if (own.sizes() != alias.sizes() || own.strides() != alias.strides() ||
          own.storage_offset() != alias.storage_offset())
        own.set_sizes_and_strides(alias.sizes(), alias.strides(), alias.storage_offset());
    }
  }

  static constexpr c10::DispatchKeySet cpu{c10::DispatchKey::CPU};

  const c10::OperatorHandle& op_;
  std::string name_;
  c10::Stack& stack_;
  std::size_t first_;
  std::optional<c10::Device> device_;
  bool reads_mask_ = false;
  std::vector<Pair> tensors_;
  std::vector<std::pair<c10::Storage, c10::Storage>> storages_;  // the device's, and the host's view of it
};

inline void run_operation(const c10::OperatorHandle& op, c10::Stack* stack) {
  const std::scoped_lock lock{mutex};
  Call{op, *stack}.run();
}

}  // namespace stand_in

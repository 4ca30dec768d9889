#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/model_snapshot.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

ModelSnapshot::ModelSnapshot(const torch::nn::Module& module, std::size_t memory_limit) {
  for (const auto& tensors : {module.parameters(), module.buffers()}) {
    for (const at::Tensor& tensor : distinct(defined_only(tensors))) add(tensor, memory_limit);
  }
}

void ModelSnapshot::restore() const {
  const c10::NoGradGuard no_grad;
  for (const Entry& entry : entries_) {
    const at::Tensor values = values_of(entry);
    entry.live.mutable_grad().reset();
    if (!same_tensor(entry.memory, values)) entry.memory.copy_(values);  // an expanded view refuses
    entry.live.set_data(entry.memory);
    entry.live.mutable_grad() = entry.gradient;
  }
}

void ModelSnapshot::restore_values() const {
  const c10::NoGradGuard no_grad;
  for (const Entry& entry : entries_) {
    const at::Tensor values = values_of(entry);
    if (entry.live.sizes() != values.sizes()) entry.live.set_data(entry.memory);
    if (!same_tensor(entry.live, values)) entry.live.copy_(values);
  }
}

at::Tensor ModelSnapshot::values_of(const Entry& entry) const {
  if (!entry.offset) return entry.values;
  at::Tensor values = at::empty(entry.memory.sizes(), entry.memory.dtype());
  file_.read(*entry.offset, values.data_ptr(), values.nbytes());
  return values;
}

void ModelSnapshot::add(const at::Tensor& tensor, std::size_t& memory_left) {
  Entry& entry =
      entries_.emplace_back(Entry{.live = tensor, .memory = tensor.variable_data(), .gradient = tensor.grad()});
  const std::size_t bytes = tensor.layout() == at::kStrided && !tensor.is_meta() ? tensor.nbytes() : 0;
  if (bytes > memory_left) {
    entry.offset = file_.append(plain_on_host(entry.memory).const_data_ptr(), bytes);
  } else {
    memory_left -= bytes;
    entry.values = copy_of(tensor, at::kCPU);
  }
}

}  // namespace fulmen::detail

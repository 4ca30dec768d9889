#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/comm/c10d_backend.hpp>

namespace fulmen {

C10dBackend::C10dBackend(std::shared_ptr<c10d::Backend> backend, C10dBackendOptions options)
    : backend_{std::move(backend)}, options_{std::move(options)} {
  if (!backend_) detail::misconfigured("[C10dBackend] the backend is null. Pass a connected process group.");
}

C10dBackend::C10dBackend(const c10::intrusive_ptr<c10d::Backend>& backend, const C10dBackendOptions& options)
    : C10dBackend{{std::make_shared<c10::intrusive_ptr<c10d::Backend>>(backend), backend.get()}, options} {}

std::optional<int> C10dBackend::device_index() const {
  const bool is_named = options_.device && options_.device->is_cuda() && options_.device->has_index();
  return is_named ? std::optional<int>{options_.device->index()} : std::nullopt;
}

void C10dBackend::all_reduce(const at::Tensor& tensor, ReduceOp op) { finish(start_reduce(tensor, op)); }

void C10dBackend::start_sum(const at::Tensor& tensor) { sums_.push_back(start_reduce(tensor, ReduceOp::sum)); }

void C10dBackend::start_sum_on(const at::Tensor& tensor, int target_rank) {
  std::vector tensors{staged(tensor)};
  auto options = timed<c10d::ReduceOptions>();
  options.rootRank = target_rank;
  sums_.push_back({.target = tensor, .staged = tensors.front(), .work = backend_for(tensor).reduce(tensors, options)});
}

void C10dBackend::finish_sums() {
  for (const Transfer& sum : std::exchange(sums_, {})) finish(sum);
}

void C10dBackend::broadcast(const at::Tensor& tensor, int source_rank) {
  std::vector tensors{staged(tensor)};
  auto options = timed<c10d::BroadcastOptions>();
  options.rootRank = source_rank;
  finish({.target = tensor, .staged = tensors.front(), .work = backend_for(tensor).broadcast(tensors, options)});
}

at::Tensor C10dBackend::all_gather(const at::Tensor& tensor) {
  std::vector inputs{staged(tensor).view(-1)};
  const at::Tensor gathered = inputs.front().new_empty({size(), tensor.numel()});
  std::vector<std::vector<at::Tensor>> outputs{gathered.unbind()};
  backend_for(tensor).allgather(outputs, inputs, timed<c10d::AllgatherOptions>())->wait();
  auto shape = tensor.sizes().vec();
  shape.insert(shape.begin(), size());
  return gathered.view(shape).to(tensor.device());
}

void C10dBackend::barrier() {
  auto options = timed<c10d::BarrierOptions>();
  if (const auto index = device_index(); index && !options_.host_backend) {  // or NCCL would guess from the rank
    options.device = options_.device;
    options.device_ids = {*index};
  }
  (options_.host_backend ? options_.host_backend : backend_)->barrier(options)->wait();
}

c10d::Backend& C10dBackend::backend_for(const at::Tensor& tensor) const {
  return stays_on_host(tensor) ? *options_.host_backend : *backend_;
}

at::Tensor C10dBackend::staged(const at::Tensor& tensor) const {
  return (options_.device && !stays_on_host(tensor) ? tensor.to(*options_.device) : tensor).contiguous();
}

C10dBackend::Transfer C10dBackend::start_reduce(const at::Tensor& tensor, ReduceOp op) {
  std::vector tensors{staged(tensor)};
  auto options = timed<c10d::AllreduceOptions>();
  if (op != ReduceOp::sum) options.reduceOp = op == ReduceOp::min ? c10d::ReduceOp::MIN : c10d::ReduceOp::MAX;
  return {.target = tensor, .staged = tensors.front(), .work = backend_for(tensor).allreduce(tensors, options)};
}

void C10dBackend::finish(const Transfer& transfer) {
  transfer.work->wait();
  if (!transfer.staged.is_same(transfer.target)) transfer.target.copy_(transfer.staged);
}

}  // namespace fulmen

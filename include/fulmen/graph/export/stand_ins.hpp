#pragma once

#include <unordered_map>
#include <unordered_set>
#include <utility>

#include <fulmen/graph/trace/extent.hpp>
#include <fulmen/graph/trace/interception.hpp>

namespace fulmen::detail::graph {

/// What takes the place of tensors and operations in all recordings of one export. Those run on the CPU wherever the
/// model is, since a device has kernels of its own that no file knows.
class StandIns {
 public:
  /// Composite operations that take sizes as plain integers. Their own calls are followed, like the user's.
  std::unordered_set<c10::OperatorHandle> opened;

  /// For a real tensor that is on a device, or that `make_contiguous` was given. Otherwise the tensor itself.
  at::Tensor operator[](const at::Tensor& tensor) {
    if (!tensor.is_cpu() && is_plain(tensor)) make_contiguous(tensor);
    const auto found = copies_.find(tensor.unsafeGetTensorImpl());
    return found == copies_.end() ? tensor : found->second.second;
  }

  void make_contiguous(const at::Tensor& tensor) {
    if ((tensor.is_cpu() && tensor.is_contiguous()) || copies_.contains(tensor.unsafeGetTensorImpl())) return;
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    at::Tensor copy = tensor.detach().cpu().contiguous().set_requires_grad(tensor.requires_grad());
    copies_.try_emplace(tensor.unsafeGetTensorImpl(), tensor, std::move(copy));
  }

 private:
  std::unordered_map<const c10::TensorImpl*, std::pair<at::Tensor, at::Tensor>> copies_;  // each with its original
};

}  // namespace fulmen::detail::graph

#pragma once

// What the engine needs of autograd's insides.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <fulmen/graph/ir/index.hpp>
#include <fulmen/tensor/backward.hpp>

namespace fulmen::detail::graph {

using AutogradNode = decltype(torch::autograd::Edge::function);

/// Whether a node is held by `shared_ptr` or `intrusive_ptr` depends on the version of LibTorch.
template <class Made, class Pointer = AutogradNode, class... Args>
Pointer make_autograd_node(Args&&... args) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    return std::make_shared<Made>(std::forward<Args>(args)...);
  } else {
    return c10::make_intrusive<Made>(std::forward<Args>(args)...);
  }
}

inline torch::autograd::AutogradMeta* autograd_meta_of(const at::Tensor& tensor) {
  return static_cast<torch::autograd::AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
}

/// Whether `requires_grad` was set on a tensor, as opposed to following from its history.
inline bool has_flag(const at::Tensor& tensor) {
  const torch::autograd::AutogradMeta* meta = autograd_meta_of(tensor);
  return meta != nullptr && meta->requires_grad_;
}

inline void set_flag(const at::Tensor& tensor, bool flag) {
  if (has_flag(tensor) != flag) torch::autograd::impl::materialize_autograd_meta(tensor)->requires_grad_ = flag;
}

/// How often a tensor has been written to. A tensor of inference mode does not count its writes.
inline std::uint32_t version_of(const at::Tensor& tensor) {
  const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
  return counter.enabled() ? counter.current_version() : 0;
}

/// A placeholder's `grad_fn`. If another node has an edge to it when the placeholder becomes real, it passes gradients
/// on to the real history. It has no edge if backward has used up the history that it stands for.
class PendingHistory : public torch::autograd::Node {
 public:
  // These numbers make autograd run it as soon as it can, and rank it above any real node.
  explicit PendingHistory(std::size_t handle = none) : Node{std::numeric_limits<std::uint64_t>::max()}, handle{handle} {
    topological_nr_ = std::uint64_t{1} << 40U;
  }

  std::size_t handle;  ///< Of its placeholder.

  /// Null if the node is of another class.
  static const PendingHistory* of(const torch::autograd::Node* node) {
    return node != nullptr && typeid(*node) == typeid(PendingHistory) ? static_cast<const PendingHistory*>(node)
                                                                      : nullptr;
  }

  void lead_to(const at::Tensor& tensor) {
    add_input_metadata(tensor);
    next_edges_ = {torch::autograd::impl::gradient_edge(tensor)};
  }

 protected:
  torch::autograd::variable_list apply(torch::autograd::variable_list&& gradients) override {
    if (next_edges_.empty()) refuse_second_backward();
    return std::move(gradients);
  }
};

/// Whether a replay has computed this tensor, and backward has used up its history. It then counts as a leaf.
inline bool is_spent(const at::Tensor& tensor) {
  const PendingHistory* history =
      has_flag(tensor) ? PendingHistory::of(autograd_meta_of(tensor)->grad_fn_.get()) : nullptr;
  return history != nullptr && history->next_edges().empty();
}

}  // namespace fulmen::detail::graph

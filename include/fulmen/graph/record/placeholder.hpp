#pragma once

// What the step's code gets from a call that is put off: a tensor with a shape and no memory, which can become real.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <fulmen/graph/ir/view.hpp>
#include <fulmen/graph/record/interception.hpp>
#include <fulmen/tensor/backward.hpp>

namespace fulmen::detail::graph {

using AutogradNode = decltype(torch::autograd::Edge::function);

/// Whether `requires_grad` was set on it, as opposed to following from its history.
inline bool has_flag(const at::Tensor& tensor) {
  const auto* meta = static_cast<torch::autograd::AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
  return meta != nullptr && meta->requires_grad_;
}

inline void set_flag(const at::Tensor& tensor, bool flag) {
  if (has_flag(tensor) != flag) torch::autograd::impl::materialize_autograd_meta(tensor)->requires_grad_ = flag;
}

/// All that can be asked of a tensor without reading it.
struct Appearance {
  View layout;
  c10::DispatchKeySet keys;
  c10::Device device;
  bool has_history;

  static Appearance of(const at::Tensor& tensor) {
    return {View::of(tensor, none), tensor.key_set(), tensor.device(), tensor.requires_grad() && !has_flag(tensor)};
  }
  friend bool operator==(const Appearance&, const Appearance&) = default;
};

/// A placeholder's `grad_fn`. If someone has taken an edge to it when the placeholder becomes real, it leads on. It
/// leads nowhere if backward has used up the history that it stands for.
class Stub : public torch::autograd::Node {
 public:
  // It runs as soon as it can, and stands above any real node.
  Stub() : Node{std::numeric_limits<std::uint64_t>::max()} { topological_nr_ = std::uint64_t{1} << 40U; }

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

/// Whether a replay has computed it, and its backward pass has used up its history. It counts as a leaf from then on.
inline bool is_spent(const at::Tensor& tensor) {
  const auto* meta = static_cast<torch::autograd::AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
  const torch::autograd::Node* node = meta != nullptr && meta->requires_grad_ ? meta->grad_fn_.get() : nullptr;
  return node != nullptr && typeid(*node) == typeid(Stub) && node->next_edges().empty();
}

class Placeholder : public c10::TensorImpl {
 public:
  /// What the step's code has told autograd about a placeholder.
  struct Marks {
    bool flag = false;
    bool retains_grad = false;
    decltype(torch::autograd::AutogradMeta::cpp_hooks_list_) hooks{};
    torch::autograd::Edge own_history{};  ///< From a custom function.
    AutogradNode stub{};                  ///< If someone has an edge to it.
  };

  [[gnu::noinline]] Placeholder(const CallListener& listener, std::size_t handle, const Appearance& appearance)
      : TensorImpl{appearance.keys, c10::scalarTypeToTypeMeta(appearance.layout.type), appearance.device},
        listener_{&listener},
        handle_{handle} {
    take_shape(appearance.layout);
    reshaped_ = false;
  }

  /// Null unless the tensor is a placeholder of this listener's.
  static Placeholder* behind(const at::Tensor& tensor, const CallListener& listener) {
    c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    if (impl.unsafe_storage() || typeid(impl) != typeid(Placeholder)) return nullptr;
    auto& placeholder = static_cast<Placeholder&>(impl);
    return placeholder.listener_ == &listener ? &placeholder : nullptr;
  }

  [[nodiscard]] std::size_t handle() const { return handle_; }
  [[nodiscard]] bool is_retired() const { return listener_ == nullptr; }
  [[nodiscard]] bool stands_behind(const AutogradNode& node) const { return node == stub_; }

  /// Makes it as it was when its call first returned.
  void reset(const Appearance& appearance) {
    if (reshaped_) take_shape(appearance.layout);
    set_history(appearance.has_history);
    if (meta() != nullptr) meta()->requires_grad_ = false;
  }

  /// Shows what a call has done to it in place.
  void change(const Appearance& appearance) {
    take_shape(appearance.layout);
    set_history(appearance.has_history);
  }

  /// Whether it has a hook, or takes part in a custom function. `edges` to it are known of.
  [[nodiscard]] bool is_marked(bool edges_are_known = false) const {
    const torch::autograd::AutogradMeta* own = meta();
    if (own == nullptr) return has_history_;
    return own->cpp_hooks_list_ || own->retains_grad_ ||
           (has_history_ ? own->grad_fn_ != stub_ || (!edges_are_known && stub_.use_count() > 2) : bool{own->grad_fn_});
  }

  [[nodiscard]] Marks marks() const {
    const torch::autograd::AutogradMeta* own = meta();
    if (own == nullptr) return {};
    const bool has_stub = own->grad_fn_ == stub_;
    return {own->requires_grad_, own->retains_grad_, own->cpp_hooks_list_,
            has_stub ? torch::autograd::Edge{} : torch::autograd::Edge{own->grad_fn_, own->output_nr_},
            stub_.use_count() > (has_stub ? 2 : 1) ? stub_ : AutogradNode{}};
  }

  /// Takes over a real tensor's memory and history.
  static void become(const at::Tensor& self, const at::Tensor& real) {
    using namespace torch::autograd;
    c10::TensorImpl* own = self.unsafeGetTensorImpl();
    own->shallow_copy_from(real.getIntrusivePtr());
    own->set_version_counter(real.unsafeGetTensorImpl()->version_counter());
    own->set_autograd_meta(nullptr);
    if (const DifferentiableViewMeta* view = impl::get_view_autograd_meta(real); view && view->has_bw_view()) {
      const ViewInfo& info = view->get_backward_view();
      ViewInfo copy = info.has_view_fn() ? ViewInfo{info.base_, info.view_fn().clone_and_set(), info.rev_view_fn()}
                                         : ViewInfo{info.base_, nullptr, nullptr};
      own->set_autograd_meta(std::make_unique<DifferentiableViewMeta>(
          own, std::move(copy), std::nullopt, view->shared_view_info(), view->get_creation_meta()));
    }
    if (real.grad_fn()) impl::set_gradient_edge(self, impl::gradient_edge(real));
  }

  /// Gives a tensor that has become real the marks that it had.
  static void restore(const at::Tensor& self, const Marks& marks) {
    set_flag(self, marks.flag);
    if (marks.stub) static_cast<Stub&>(*marks.stub).lead_to(self);
    if (marks.own_history.is_valid()) torch::autograd::impl::set_gradient_edge(self, marks.own_history);
    if (marks.retains_grad) self.retain_grad();
    if (!marks.hooks) return;
    for (const auto& hook : *marks.hooks) {  // a removed one keeps its index
      const unsigned index =
          self.register_hook([hook](const at::Tensor& gradient) -> at::Tensor { return hook(gradient); });
      if (!hook) self.remove_hook(index);
    }
  }

  /// Becomes a real tensor with these contents, and with a history that is used up if it has one.
  void settle(const at::Tensor& self, const c10::Storage& contents) {
    const AutogradNode stub = has_history_ ? stub_ : AutogradNode{};
    retire();
    storage_ = contents;
    if (!stub) return;
    stub->add_input_metadata(self);
    meta()->requires_grad_ = true;
  }

  /// From here on it is an ordinary tensor.
  void retire() {
    listener_ = nullptr;
    stub_.reset();
  }

  // Every way to a tensor's memory leads through one of these.
  bool has_storage() const override {
    touch();
    return TensorImpl::has_storage();
  }
  const c10::Storage& storage() const override {
    touch();
    return TensorImpl::storage();
  }

  // `torch::zeros` and its kin do this to what they return, without a call that could be caught.
  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion& version,
                                                         bool allow_change) const override {
    const at::Tensor alias = listener_ != nullptr ? listener_->alias(listener_->owner, handle_) : at::Tensor{};
    if (!alias.defined()) return TensorImpl::shallow_copy_and_detach(version, allow_change);
    return alias.getIntrusivePtr();
  }
  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                         bool allow_change) const override {
    return shallow_copy_and_detach(std::as_const(version), allow_change);
  }

 private:
  [[nodiscard]] torch::autograd::AutogradMeta* meta() const {
    return static_cast<torch::autograd::AutogradMeta*>(autograd_meta());
  }

  void touch() const {
    if (listener_ != nullptr) listener_->touch(listener_->owner);
  }

  [[gnu::noinline]] void take_shape(const View& layout) {
    set_sizes_and_strides(c10::IntArrayRef{layout.sizes}, c10::IntArrayRef{layout.strides}, layout.offset);
    reshaped_ = true;
  }

  void set_history(bool has_history) {
    has_history_ = has_history;
    if (has_history && !stub_) stub_ = new_stub<AutogradNode>();
    if (has_history && meta() == nullptr) set_autograd_meta(std::make_unique<torch::autograd::AutogradMeta>());
    if (meta() != nullptr && bool{meta()->grad_fn_} != has_history) {
      meta()->grad_fn_ = has_history ? stub_ : AutogradNode{};
    }
  }

  /// The kind of pointer depends on the version of LibTorch.
  template <class Pointer, class Made = Stub>
  static Pointer new_stub() {
    if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
      return std::make_shared<Made>();
    } else {
      return c10::make_intrusive<Made>();
    }
  }

  const CallListener* listener_;
  std::size_t handle_;
  AutogradNode stub_;
  bool has_history_ = false;
  bool reshaped_ = false;
};

}  // namespace fulmen::detail::graph

#pragma once

// What the step's code gets from a call that is put off: a tensor with a shape and no memory, which can become real.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <typeinfo>
#include <utility>

#include <fulmen/graph/ir/view.hpp>
#include <fulmen/graph/trace/autograd.hpp>
#include <fulmen/graph/trace/interception.hpp>

namespace fulmen::detail::graph {

/// All that can be asked of a tensor without reading it.
struct TensorMeta {
  View layout;
  c10::DispatchKeySet keys;
  c10::Device device;
  bool has_history;
  std::uint32_t version;
  std::size_t memory;  ///< The handle of the first tensor with its storage.
  std::size_t input;   ///< That tensor's place among the inputs, if it is one.
  bool has_symbols = !layout.is_constant();

  friend bool operator==(const TensorMeta&, const TensorMeta&) = default;
};

class Placeholder : public c10::TensorImpl {
 public:
  /// What the step's code has told autograd about a placeholder.
  struct Marks {
    bool flag = false;
    bool retains_grad = false;
    decltype(torch::autograd::AutogradMeta::cpp_hooks_list_) hooks{};
    torch::autograd::Edge own_history{};  ///< From a custom function.
    AutogradNode history{};               ///< If someone has an edge to it.
  };

  [[gnu::noinline]] Placeholder(const CallListener& listener, std::size_t handle, const TensorMeta& meta)
      : TensorImpl{meta.keys, c10::scalarTypeToTypeMeta(meta.layout.type), meta.device},
        listener_{&listener},
        handle_{handle},
        memory_{meta.memory},
        input_{meta.input} {}

  /// Null unless the tensor is a placeholder of this listener's.
  static Placeholder* behind(const at::Tensor& tensor, const CallListener& listener) {
    c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    if (&typeid(impl) != &typeid(Placeholder)) return nullptr;  // this very code has made it, so no names are compared
    auto& placeholder = static_cast<Placeholder&>(impl);
    return placeholder.listener_ == &listener ? &placeholder : nullptr;
  }

  [[nodiscard]] std::size_t handle() const { return handle_; }
  [[nodiscard]] std::size_t memory() const { return memory_; }
  [[nodiscard]] std::size_t input() const { return input_; }
  [[nodiscard]] bool is_retired() const { return listener_ == nullptr; }
  [[nodiscard]] bool stands_behind(const AutogradNode& node) const { return node == history_; }

  /// Makes the placeholder as it was when its call first returned. `sizes` is the version of the symbols.
  void reset(const TensorMeta& meta, std::uint64_t sizes) {
    if (shaped_for_ == 0 || (meta.has_symbols && shaped_for_ != sizes)) meta.layout.shape(*this);
    shaped_for_ = sizes;
    show(meta);
    if (autograd() != nullptr) autograd()->requires_grad_ = false;
  }

  /// Shows what a call has done to the placeholder in place.
  void change(const TensorMeta& meta) {
    meta.layout.shape(*this);
    shaped_for_ = 0;
    show(meta);
  }

  [[nodiscard]] bool has_hooks() const {
    return autograd() != nullptr && (autograd()->cpp_hooks_list_ || autograd()->retains_grad_);
  }

  /// Whether a node of autograd, such as a custom function's, leads to it.
  [[nodiscard]] bool has_edges() const {
    return history_.use_count() > (autograd() != nullptr && autograd()->grad_fn_ == history_ ? 2 : 1);
  }

  /// The custom function that has returned it, if that has not been followed yet.
  [[nodiscard]] torch::autograd::Edge custom_history() const {
    return has_custom_history() ? torch::autograd::Edge{autograd()->grad_fn_, autograd()->output_nr_}
                                : torch::autograd::Edge{};
  }
  [[nodiscard]] bool has_custom_history() const {
    return autograd() != nullptr && autograd()->grad_fn_ && autograd()->grad_fn_ != history_;
  }
  void drop_custom_history() { set_history(has_history_); }

  /// Whether the step's code has taken its history away, as `detach_` would without a call.
  [[nodiscard]] bool has_lost_history() const {
    return has_history_ && (autograd() == nullptr || !autograd()->grad_fn_);
  }

  [[nodiscard]] Marks marks() const {
    if (autograd() == nullptr) return {};
    // A custom function's node holds the hooks of its results itself.
    return {autograd()->requires_grad_, autograd()->retains_grad_,
            has_custom_history() ? nullptr : autograd()->cpp_hooks_list_, custom_history(),
            has_edges() ? history_ : AutogradNode{}};
  }

  /// Gives the placeholder `self` a real tensor's memory and history.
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
    if (marks.history) static_cast<PendingHistory&>(*marks.history).lead_to(self);
    if (marks.own_history.is_valid()) torch::autograd::impl::set_gradient_edge(self, marks.own_history);
    if (marks.retains_grad) self.retain_grad();
    if (!marks.hooks) return;
    for (const auto& hook : *marks.hooks) {  // a removed one keeps its index
      const unsigned index =
          self.register_hook([hook](const at::Tensor& gradient) -> at::Tensor { return hook(gradient); });
      if (!hook) self.remove_hook(index);
    }
  }

  /// Gives the host memory to look at, or takes it away. It stays a placeholder.
  void expose(c10::Storage contents) { storage_ = std::move(contents); }

  /// Becomes a real tensor with these contents, and with a history that is used up if it has one.
  void settle(const at::Tensor& self, const c10::Storage& contents) {
    const AutogradNode history = has_history_ ? history_ : AutogradNode{};
    retire();
    if (!storage_) storage_ = contents;
    if (!history) return;
    history->add_input_metadata(self);
    autograd()->requires_grad_ = true;
  }

  /// From here on it is an ordinary tensor.
  void retire() {
    listener_ = nullptr;
    history_.reset();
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
    const at::Tensor alias = listener_ != nullptr
                                 ? listener_->alias(listener_->owner, handle_, &version == &version_counter())
                                 : at::Tensor{};
    if (!alias.defined()) return TensorImpl::shallow_copy_and_detach(version, allow_change);
    return alias.getIntrusivePtr();
  }
  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                         bool allow_change) const override {
    return shallow_copy_and_detach(std::as_const(version), allow_change);
  }

 private:
  [[nodiscard]] torch::autograd::AutogradMeta* autograd() const {
    return static_cast<torch::autograd::AutogradMeta*>(autograd_meta());
  }

  void touch() const {
    if (listener_ != nullptr && !storage_) listener_->touch(listener_->owner, handle_);
  }

  void show(const TensorMeta& meta) {
    set_history(meta.has_history);
    if (version_counter_.enabled() && version_counter_.current_version() != meta.version)
      version_counter_.set_version(meta.version);
  }

  void set_history(bool has_history) {
    has_history_ = has_history;
    if (has_history && !history_) history_ = make_autograd_node<PendingHistory>(handle_);
    if (has_history && autograd() == nullptr) set_autograd_meta(std::make_unique<torch::autograd::AutogradMeta>());
    if (autograd() == nullptr || autograd()->grad_fn_.get() == (has_history ? history_.get() : nullptr)) return;
    autograd()->grad_fn_ = has_history ? history_ : AutogradNode{};
    autograd()->output_nr_ = 0;
  }

  const CallListener* listener_;
  std::size_t handle_;
  std::size_t memory_;
  std::size_t input_;
  AutogradNode history_;
  std::uint64_t shaped_for_ = 0;  // the version of the symbols, or 0 if its shape is not its call's
  bool has_history_ = false;
};

}  // namespace fulmen::detail::graph

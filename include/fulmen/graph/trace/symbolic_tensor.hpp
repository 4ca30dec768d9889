#pragma once

#include <cstdint>
#include <memory>
#include <typeinfo>
#include <utility>
#include <vector>

#include <fulmen/graph/trace/sym_int.hpp>

namespace fulmen::detail::graph {

/// A real tensor that also knows how its sizes follow from symbols. While `shows_symbols`, code that asks for a
/// `SymInt` gets that, and code that asks for a plain integer pins it. Otherwise it is a tensor like any other, which
/// is what kernels see.
class SymbolicTensor : public c10::TensorImpl {
 public:
  using Switch = std::shared_ptr<const bool>;

  SymbolicTensor(const c10::TensorImpl& real, const c10::VariableVersion& version, Switch shows_symbols)
      : TensorImpl{c10::Storage{real.storage()}, real.key_set(), real.dtype()},
        shows_symbols_{std::move(shows_symbols)} {
    copy_tensor_metadata(&real, this, version, /*allow_tensor_metadata_change=*/true);
    set_custom_sizes_strides(SizesStridesPolicy::CustomSizes);
  }

  /// A tensor with the memory of `real` and this layout, or `real` itself if the layout is constant.
  static at::Tensor make(const at::Tensor& real, const View& layout, const Switch& shows_symbols) {
    if (layout.is_constant() && behind(real) == nullptr) return real;
    const c10::TensorImpl& impl = *real.unsafeGetTensorImpl();
    at::Tensor made = at::detail::make_tensor<SymbolicTensor>(impl, impl.version_counter(), shows_symbols);
    behind(made)->set_layout(layout);
    return made;
  }

  /// Null if it is another kind of tensor.
  static SymbolicTensor* behind(const at::Tensor& tensor) {
    c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    return typeid(impl) == typeid(SymbolicTensor) ? static_cast<SymbolicTensor*>(&impl) : nullptr;
  }

  static View layout_of(const at::Tensor& tensor, std::size_t value = none) {
    View view = View::of(tensor, value);
    if (const SymbolicTensor* own = behind(tensor)) {
      view.sizes = own->layout_.sizes;
      view.strides = own->layout_.strides;
      view.offset = own->layout_.offset;
    }
    return view;
  }

  void set_layout(const View& layout) {
    layout_ = layout;
    for (Size& size : layout_.sizes) size = size < 2 ? size.pinned() : size;
    // LibTorch keeps these answers as flags, so they get their guards here.
    static_cast<void>(layout_.is_contiguous() || layout_.is_dense());
    sym_sizes_ = sym_ints_of(layout_.sizes);
    sym_strides_ = sym_ints_of(layout_.strides);
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion& version,
                                                         bool allow_change) const override {
    auto copy = c10::make_intrusive<SymbolicTensor>(*this, version, shows_symbols_);
    copy->set_layout(layout_);
    copy->set_allow_tensor_metadata_change(allow_change);
    return copy;
  }
  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                         bool allow_change) const override {
    return shallow_copy_and_detach(std::as_const(version), allow_change);
  }

 protected:
  c10::IntArrayRef sizes_custom() const override { return pin(layout_.sizes), sizes_default(); }
  c10::IntArrayRef strides_custom() const override { return pin(layout_.strides), strides_default(); }
  std::int64_t numel_custom() const override { return pin(layout_.sizes), numel_default(); }
  std::int64_t storage_offset_custom() const override { return pin(layout_.offset), storage_offset_default(); }
  std::int64_t size_custom(std::int64_t d) const override {
    const auto wrapped = static_cast<std::size_t>(c10::maybe_wrap_dim(d, dim_default(), /*wrap_scalar=*/false));
    return *shows_symbols_ ? layout_.sizes[wrapped].pinned() : sizes_default()[wrapped];
  }

  c10::SymIntArrayRef sym_sizes_custom() const override { return *shows_symbols_ ? sym_sizes_ : sym_sizes_default(); }
  c10::SymIntArrayRef sym_strides_custom() const override {
    return *shows_symbols_ ? sym_strides_ : sym_strides_default();
  }
  c10::SymInt sym_numel_custom() const override {
    return *shows_symbols_ ? sym_int_of(layout_.numel()) : sym_numel_default();
  }
  c10::SymInt sym_storage_offset_custom() const override {
    return *shows_symbols_ ? sym_int_of(layout_.offset) : sym_storage_offset_default();
  }

 private:
  void pin(c10::ArrayRef<Size> sizes) const {
    if (*shows_symbols_) pin_sizes(sizes);
  }

  Switch shows_symbols_;
  View layout_;
  std::vector<c10::SymInt> sym_sizes_;
  std::vector<c10::SymInt> sym_strides_;
};

}  // namespace fulmen::detail::graph

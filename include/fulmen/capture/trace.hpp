#pragma once

// A step as plain data. A tensor is known by the memory that it covers, never by its object: autograd hands saved
// tensors back as new objects. That also folds every view away, since a view is only another way to cover a block.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/ivalue.h>
#include <c10/util/accumulate.h>

namespace fulmen::detail::capture {

/// Where a tensor lies in a block.
struct View {
  std::size_t block = 0;
  std::int64_t offset = 0;
  c10::DimVector sizes{};
  c10::DimVector strides{};
  c10::ScalarType type = c10::kFloat;
  bool wrapped_number = false;  ///< It was a plain number, which counts for less in type promotion.

  bool operator==(const View&) const = default;

  static View of(const at::Tensor& tensor, std::size_t block) {
    return {block,
            tensor.storage_offset(),
            c10::DimVector{tensor.sizes()},
            c10::DimVector{tensor.strides()},
            tensor.scalar_type(),
            tensor.unsafeGetTensorImpl()->is_wrapped_number()};
  }

  [[nodiscard]] std::int64_t numel() const { return c10::multiply_integers(sizes); }

  /// Whether the tensor lies in its own storage as this does in its block.
  [[nodiscard]] bool describes(const at::Tensor& tensor) const {
    return tensor.defined() && tensor.scalar_type() == type && tensor.storage_offset() == offset &&
           tensor.sizes().equals(sizes) && tensor.strides().equals(strides);
  }

  /// The tensor that lies so in `storage`.
  [[nodiscard]] at::Tensor on(c10::Storage storage) const {
    const c10::DispatchKeySet keys{c10::computeDispatchKey(type, c10::kStrided, storage.device())};
    at::Tensor tensor =
        at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, c10::scalarTypeToTypeMeta(type));
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef{sizes}, c10::IntArrayRef{strides}, offset);
    if (wrapped_number) tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
    return tensor;
  }
};

/// All of a storage, as bytes.
inline at::Tensor bytes_of(const c10::Storage& storage) {
  return View{.sizes = {static_cast<std::int64_t>(storage.nbytes())}, .strides = {1}, .type = c10::kByte}.on(storage);
}

enum class Origin : std::uint8_t {
  input,     ///< A tensor of the batch, or the gradient of the loss.
  outside,   ///< It outlives the step, as parameters and buffers do. A replay uses the very same memory.
  constant,  ///< The step's own code made it, without an operation: a plain number, or a `from_blob`.
  blank,     ///< `empty` made it.
  computed,  ///< Another operation made it.
};

/// One storage.
struct Block {
  Origin origin;
  c10::Device device;
  std::size_t bytes;
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;  ///< Weak, so that recording changes no lifetime.
  at::Tensor contents{};                              ///< The bytes that the host's code put there, if it did.
  bool written = false;                               ///< An operation changes it in place.

  /// Whether the host can see it once the step is over.
  [[nodiscard]] bool outlives_step() const { return origin == Origin::input || origin == Origin::outside; }
};

/// A tensor among an operation's arguments.
struct Operand {
  View view;
  bool written = false;

  bool operator==(const Operand&) const = default;
};

struct Frame;
using Kernel = void (*)(const Frame&);

/// One operation. Operands and results are listed in order through all lists, with a gap for each that is undefined.
struct Instruction {
  c10::OperatorHandle op;
  c10::DispatchKeySet keys;                 ///< What was left of its dispatch.
  bool grad_mode;                           ///< Some kernels ask, to know whether backward will follow.
  std::optional<c10::ScalarType> autocast;  ///< For the operations that its kernel calls in turn.
  std::vector<c10::IValue> arguments{};     ///< With every tensor undefined.
  std::vector<std::optional<Operand>> operands{};
  std::vector<std::optional<View>> results{};  ///< Also has a gap for each that is no new block.
  std::optional<bool> answer{};                ///< Makes it a guard: the rest of the trace holds only for this result.
  Kernel kernel = nullptr;                     ///< If a pass has found one, it runs in place of `op`.
};

/// Forward and backward of one step.
struct Trace {
  c10::Device device;
  std::vector<Block> blocks{};  ///< The batch's tensors come first.
  std::vector<Instruction> forward{};
  std::vector<Instruction> backward{};
  std::vector<View> outputs{};                   ///< The tensors that the step returned or logged.
  std::size_t seed = 0;                          ///< The block of the loss's gradient.
  std::vector<std::optional<View>> gradients{};  ///< One for each leaf. Each fills a block that backward makes.
};

/// Those of forward, and then those of backward.
inline std::vector<const Instruction*> instructions_of(const Trace& trace) {
  std::vector<const Instruction*> all;
  for (const auto* pass : {&trace.forward, &trace.backward}) {
    for (const Instruction& instruction : *pass) all.push_back(&instruction);
  }
  return all;
}

/// The value with each tensor in it, defined or not, replaced by `transform(tensor)`.
template <class Transform>
c10::IValue map_operands(const c10::IValue& value, Transform&& transform) {
  if (value.isTensor()) return transform(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList list = value.toList().copy();
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (list.get(i).isTensor()) list.set(i, transform(list.get(i).toTensor()));
  }
  return list;
}

/// Calls `visitor` with the same tensors.
template <class Visitor>
void for_each_operand(const c10::IValue& value, Visitor&& visitor) {
  if (value.isTensor()) visitor(value.toTensor());
  if (!value.isList()) return;
  for (const c10::IValue& element : value.toListRef()) {
    if (element.isTensor()) visitor(element.toTensor());
  }
}

/// Calls `visitor(block, written)` for each block that an instruction uses or makes.
template <class Visitor>
void for_each_block(const Instruction& instruction, Visitor visitor) {
  for (const auto& operand : instruction.operands) {
    if (operand) visitor(operand->view.block, operand->written);
  }
  for (const auto& result : instruction.results) {
    if (result) visitor(result->block, true);
  }
}

}  // namespace fulmen::detail::capture

#pragma once

#include <exception>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <fulmen/base/holders.hpp>
#include <fulmen/tensor/recompute/snapshot.hpp>

// What a block reaches other than through its arguments. C++ cannot list what a function captures, but LibTorch shows
// each operation that it calls.

namespace fulmen::detail {

inline c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& call);

/// The memory that one run of a block touches.
class Captures {
 public:
  template <class Block>
  auto watch(Block&& block) {
    const at::RecordFunctionGuard callbacks_on;
    const auto handle =
        at::addThreadLocalCallback(at::RecordFunctionCallback{begin, end}.needsInputs(true).needsOutputs(true).scopes(
            {at::RecordScope::FUNCTION}));
    const auto remove = c10::make_scope_exit([handle] { at::removeCallback(handle); });
    outer_ = innermost();
    const ScopedValue entered{innermost(), this};
    auto result = std::forward<Block>(block)();
    if (failure_) std::rethrow_exception(failure_);
    before_.forget_temporaries();
    std::erase_if(memory_, [](const auto& each) { return each.second.storage.expired(); });
    return result;
  }

  /// Notes a tensor that the block is about to read, or to change.
  void use(const at::Tensor& tensor, bool changes);

  /// What the block changed, as it was before.
  [[nodiscard]] const Snapshot& before() const { return before_; }
  /// Whether it changed a computed tensor from outside, whose history no snapshot can put back.
  [[nodiscard]] bool changes_history() const { return changes_history_; }

  /// The tensors from outside that the block did not change.
  [[nodiscard]] std::vector<at::Tensor> only_read() const;

  /// Whether, of the memory that still lives, it took from outside only what `first` took too, or made and kept.
  [[nodiscard]] bool is_within(const Captures& first) const;

 private:
  struct Memory {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // keeps the address from being used again
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    bool captured;
    bool changed = false;
  };

  static Captures*& innermost();

  /// Memory is captured if the block uses it before any operation of its own has returned it.
  Memory* find(const at::Tensor& tensor, bool captured);

  static void for_each_tensor(const c10::IValue& value, const auto& function) {
    if (value.isTensor()) function(value.toTensor());
    if (!value.isList()) return;
    for (const c10::IValue& element : value.toListRef()) {
      if (element.isTensor()) function(element.toTensor());
    }
  }

  void note_inputs(const at::RecordFunction& call);

  static std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& call);

  static void end(const at::RecordFunction& call, at::ObserverContext* /*context*/);

  std::map<const void*, Memory> memory_;
  Snapshot before_;
  bool changes_history_ = false;
  Captures* outer_ = nullptr;                      // of the block around this one
  const at::RecordFunction* open_call_ = nullptr;  // the calls within it are LibTorch's own
  std::exception_ptr failure_;
};

}  // namespace fulmen::detail

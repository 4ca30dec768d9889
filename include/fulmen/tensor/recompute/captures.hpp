#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <map>
#include <memory>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>

#include <fulmen/base/holders.hpp>
#include <fulmen/tensor/recompute/snapshot.hpp>

// What a block reaches other than through its arguments. C++ cannot list what a function captures, but LibTorch shows
// each operation that it calls.

namespace fulmen::detail {

inline c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& call);

// Without NDEBUG, RecordFunction::inputs() asserts a flag that a released LibTorch never sets. An explicit
// instantiation may name the private member behind it.
template <auto member>
struct RecordedInputs {
  friend c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& call) { return call.*member; }
};

extern template struct RecordedInputs<&at::RecordFunction::inputs_>;

/// The memory that one run of a block touches.
class Captures {
 public:
  /// Runs the block, and returns its outputs.
  std::vector<at::Tensor> watch(c10::function_ref<std::vector<at::Tensor>()> block) {
    const at::RecordFunctionGuard callbacks_on;
    const auto handle =
        at::addThreadLocalCallback(at::RecordFunctionCallback{begin, end}.needsInputs(true).needsOutputs(true).scopes(
            {at::RecordScope::FUNCTION}));
    const auto remove = c10::make_scope_exit([handle] { at::removeCallback(handle); });
    outer_ = innermost();
    const ScopedValue entered{innermost(), this};
    auto result = block();
    if (failure_) std::rethrow_exception(failure_);
    before_.forget_temporaries();
    std::erase_if(memory_, [](const auto& each) { return each.second.storage.expired(); });
    return result;
  }

  /// Notes a tensor that the block is about to read, or to change.
  void use(const at::Tensor& tensor, bool changes) {
    Memory* memory = find(tensor, /*captured=*/true);
    if (memory == nullptr || !memory->captured || !changes) return;
    memory->changed = true;
    changes_history_ |= !tensor.is_leaf();
    before_.add(tensor);
  }

  /// What the block changed, as it was before.
  [[nodiscard]] const Snapshot& before() const { return before_; }
  /// Whether it changed a computed tensor from outside, whose history no snapshot can put back.
  [[nodiscard]] bool changes_history() const { return changes_history_; }

  /// The tensors from outside that the block did not change.
  [[nodiscard]] std::vector<at::Tensor> only_read() const {
    std::vector<at::Tensor> read;
    for (const auto& [address, memory] : memory_) {
      at::Tensor tensor{memory.tensor.lock()};
      if (memory.captured && !memory.changed && tensor.defined() && !tensor.is_inference()) read.push_back(tensor);
    }
    return read;
  }

  /// Whether all captured memory that is still alive was also used or allocated by the `first` run.
  [[nodiscard]] bool is_within(const Captures& first) const {
    return std::ranges::all_of(memory_, [&](const auto& each) {
      return !each.second.captured || each.second.storage.expired() || first.memory_.contains(each.first);
    });
  }

 private:
  struct Memory {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // keeps the address from being used again
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    bool captured;
    bool changed = false;
  };

  static Captures*& innermost() {
    thread_local Captures* captures = nullptr;
    return captures;
  }

  /// Memory is captured if the block uses it before any operation of its own has returned it.
  Memory* find(const at::Tensor& tensor, bool captured) {
    if (!tensor.defined() || !tensor.has_storage()) return nullptr;
    const Memory first_sight{tensor.storage().getWeakStorageImpl(), decltype(Memory::tensor){tensor.getIntrusivePtr()},
                             captured};
    return &memory_.try_emplace(tensor.storage().unsafeGetStorageImpl(), first_sight).first->second;
  }

  static void for_each_tensor(const c10::IValue& value, const auto& function) {
    if (value.isTensor()) function(value.toTensor());
    if (!value.isList()) return;
    for (const c10::IValue& element : value.toListRef()) {
      if (element.isTensor()) function(element.toTensor());
    }
  }

  void note_inputs(const at::RecordFunction& call) {
    const auto schema = call.operator_schema();
    if (!schema) return;
    open_call_ = &call;
    for (std::size_t i = 0; const c10::IValue& value : inputs_of(call)) {
      const c10::Argument& argument = schema->arguments().at(i++);
      // The norms do not declare that they change their statistics.
      const bool changes = (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
                           argument.name() == "running_mean" || argument.name() == "running_var";
      for_each_tensor(value, [&](const at::Tensor& tensor) { use(tensor, changes); });
      if (value.isGenerator() && value.toGenerator().defined()) before_.add(value.toGenerator());
    }
  }

  static std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& call) {
    Captures* const all = innermost();
    const ScopedValue unwatched{innermost(), nullptr};  // a snapshot calls operations too
    for (Captures* each = all; each != nullptr; each = each->outer_) {
      try {
        if (each->open_call_ == nullptr) each->note_inputs(call);
      } catch (...) {
        each->failure_ = std::current_exception();  // LibTorch would swallow it
      }
    }
    return nullptr;
  }

  static void end(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    for (Captures* each = innermost(); each != nullptr; each = each->outer_) {
      if (each->open_call_ != &call) continue;
      each->open_call_ = nullptr;
      for (const c10::IValue& value : call.outputs())
        for_each_tensor(value, [&](const at::Tensor& tensor) { each->find(tensor, /*captured=*/false); });
    }
  }

  std::map<const void*, Memory> memory_;
  Snapshot before_;
  bool changes_history_ = false;
  Captures* outer_ = nullptr;                      // of the block around this one
  const at::RecordFunction* open_call_ = nullptr;  // the calls within it are LibTorch's own
  std::exception_ptr failure_;
};

}  // namespace fulmen::detail

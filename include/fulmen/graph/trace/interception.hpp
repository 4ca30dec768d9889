#pragma once

// A step is watched at two levels. Its own calls are caught above autocast and autograd, and the kernels that those
// come down to are caught below both. Each level has a dispatch key that a C++ program has no other use for.
// Everything shared lives inside LibTorch, so it works across shared libraries that hide their symbols.

#include <algorithm>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/autograd/engine.h>

namespace fulmen::detail::graph {

inline constexpr c10::DispatchKey call_key = c10::DispatchKey::TESTING_ONLY_GenericMode;
inline constexpr c10::DispatchKey kernel_key = c10::DispatchKey::FuncTorchDynamicLayerBackMode;

/// What `torch::autograd::grad` or `backward` asks of autograd's engine.
struct GradientRequest {
  torch::autograd::edge_list roots;
  torch::autograd::variable_list seeds;
  torch::autograd::edge_list targets;
  bool keep_graph;
  bool create_graph;
  bool accumulates;
};

/// Calls an operation so that no listener to calls catches it.
[[gnu::noinline]] inline void call_unheard(const c10::OperatorHandle& op, c10::Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard below{call_key};
  op.callBoxed(stack);
}

/// A call that the dispatcher has handed over. Its results go on `stack`. If it `is_boxed`, its arguments are on top of
/// that stack, and otherwise they are borrowed from the caller.
struct CaughtCall {
  const c10::OperatorHandle& op;
  std::span<const c10::IValue> arguments;
  c10::Stack& stack;
  bool is_boxed;

  void drop_arguments() const {
    if (is_boxed) stack.resize(stack.size() - arguments.size());
  }
  void answer_with(c10::Stack& results) const {
    drop_arguments();
    std::ranges::move(results, std::back_inserter(stack));
  }
  /// Lets LibTorch carry it out.
  [[gnu::noinline]] void run() const {
    if (!is_boxed) stack.insert(stack.end(), arguments.begin(), arguments.end());
    call_unheard(op, stack);
  }
};

/// Receives a thread's calls. LibTorch holds it, as that thread's debug info.
struct CallListener : c10::DebugInfoBase {
  // A kind of our own would be a different one in each shared library.
  static c10::DebugInfoKind kind() { return c10::DebugInfoKind::TEST_INFO_2; }
  static CallListener* of_this_thread() { return static_cast<CallListener*>(c10::ThreadLocalDebugInfo::get(kind())); }

  void* owner = nullptr;
  /// Must carry the call out.
  void (*call)(void* owner, const CaughtCall&) = nullptr;
  /// Gets each `torch::autograd::grad`. It may answer, or else change the request.
  std::optional<torch::autograd::variable_list> (*differentiate)(void* owner, GradientRequest&) = nullptr;
  /// Someone is about to use a placeholder's memory.
  void (*touch)(void* owner, std::size_t handle) = nullptr;
  /// Someone is about to get a mutable pointer into a storage that is watched.
  void (*before_pointer)(void* owner, const c10::StorageImpl&) = [](void*, const c10::StorageImpl&) {};
  /// May make a shallow copy of a placeholder.
  at::Tensor (*alias)(void* owner, std::size_t handle, bool shares_version) = nullptr;
};

/// Receives a thread's kernels. Autograd carries debug info over to its own threads.
struct KernelListener : c10::DebugInfoBase {
  static c10::DebugInfoKind kind() { return c10::DebugInfoKind::TEST_INFO; }

  void* owner = nullptr;
  void (*run)(void* owner, const c10::OperatorHandle&, c10::DispatchKeySet, c10::Stack&) = nullptr;
};

inline bool is_catching_calls() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  return keys.included_.has(call_key) && !keys.excluded_.has(call_key);
}

inline void pass_to_listener(const CaughtCall& call) {
  const CallListener* listener = CallListener::of_this_thread();
  listener != nullptr ? listener->call(listener->owner, call) : call.run();
}

inline void catch_call(const c10::OperatorHandle& op, c10::Stack* stack) {
  pass_to_listener({op, std::span{*stack}.last(op.schema().arguments().size()), *stack, /*is_boxed=*/true});
}

/// False if nobody listens to this thread's kernels.
inline bool pass_kernel_to_listener(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack) {
  const auto* listener = static_cast<KernelListener*>(c10::ThreadLocalDebugInfo::get(KernelListener::kind()));
  if (listener == nullptr) return false;
  const c10::impl::ExcludeDispatchKeyGuard not_what_it_calls{kernel_key};
  listener->run(listener->owner, op, keys & c10::DispatchKeySet{c10::DispatchKeySet::FULL_AFTER, kernel_key}, stack);
  return true;
}

/// While it lives, the listener gets this thread's calls.
class [[nodiscard]] CatchingCalls {
 public:
  /// What a listener keeps from one step to the next, which saves an allocation.
  struct Chain {
    std::shared_ptr<c10::ThreadLocalDebugInfo> below;
    std::shared_ptr<c10::ThreadLocalDebugInfo> with_listener;
  };

  CatchingCalls(const std::shared_ptr<CallListener>& listener, Chain& chain) : listener_{renewed(chain, listener)} {}

 private:
  static std::shared_ptr<c10::ThreadLocalDebugInfo> renewed(Chain& chain,
                                                            const std::shared_ptr<CallListener>& listener) {
    if (auto below = c10::ThreadLocalDebugInfo::current(); !chain.with_listener || below != chain.below) {
      const c10::DebugInfoGuard added{CallListener::kind(), listener};
      chain = {std::move(below), c10::ThreadLocalDebugInfo::current()};
    }
    return chain.with_listener;
  }

  c10::DebugInfoGuard listener_;
  c10::impl::IncludeDispatchKeyGuard key_{call_key};
};

/// While it lives, `owner.run(op, keys, stack)` gets this thread's kernels, and must carry them out.
class [[nodiscard]] CatchingKernels {
 public:
  template <class Owner>
  explicit CatchingKernels(Owner& owner) : listener_{KernelListener::kind(), listener_for(owner)} {}

 private:
  template <class Owner>
  static std::shared_ptr<KernelListener> listener_for(Owner& owner) {
    auto listener = std::make_shared<KernelListener>();
    listener->owner = &owner;
    listener->run = [](void* self, const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack) {
      static_cast<Owner*>(self)->run(op, keys, stack);
    };
    return listener;
  }

  c10::DebugInfoGuard listener_;
  c10::impl::IncludeDispatchKeyGuard key_{kernel_key};
};

}  // namespace fulmen::detail::graph

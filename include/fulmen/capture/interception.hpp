#pragma once

// Operations are caught on the dispatch key `Fake`, which lies below autograd and autocast and is otherwise unused.
// Everything shared lives inside LibTorch, so it works across shared libraries that hide their symbols.

#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/library.h>

namespace fulmen::detail::capture {

inline constexpr c10::DispatchKey recording_key = c10::DispatchKey::Fake;

/// Who hears of a thread's operations. Autograd carries debug info over to its own threads.
struct Listener : c10::DebugInfoBase {
  using Hear = void (*)(void* owner, const c10::OperatorHandle&, c10::DispatchKeySet, c10::Stack&);
  using Overhear = void (*)(void* owner, std::string_view name, std::string_view overload);

  Listener(void* its_owner, Hear its_hear, Overhear its_overhear)
      : owner{its_owner}, hear{its_hear}, overhear{its_overhear} {}

  // A kind of our own would be a different one in each shared library.
  static c10::DebugInfoKind kind() { return c10::DebugInfoKind::TEST_INFO_2; }
  static const Listener* of_this_thread() { return static_cast<Listener*>(c10::ThreadLocalDebugInfo::get(kind())); }

  void* owner;
  Hear hear;
  Overhear overhear;
};

inline void pass_to_listener(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard not_what_it_calls{recording_key};
  const c10::DispatchKeySet rest = keys & c10::DispatchKeySet{c10::DispatchKeySet::FULL_AFTER, recording_key};
  if (const Listener* listener = Listener::of_this_thread()) {
    listener->hear(listener->owner, op, rest, *stack);
  } else {
    op.redispatchBoxed(rest, stack);
  }
}

/// A callback for LibTorch's profiling hooks, which alone see a composite operation before it is taken apart.
inline std::unique_ptr<at::ObserverContext> announce_to_listener(const at::RecordFunction& call) {
  const bool within_a_kernel = c10::impl::tls_is_dispatch_key_excluded(recording_key);
  const Listener* listener = within_a_kernel ? nullptr : Listener::of_this_thread();
  // Its inline members, such as `inputs`, are unsafe: its layout depends on NDEBUG, and so may not be LibTorch's.
  if (listener != nullptr) listener->overhear(listener->owner, call.name(), call.overload_name());
  return nullptr;
}

/// Registers with LibTorch, unless some copy of this code has. False if another library holds the key.
inline bool claim_recording_key() {
  static std::mutex mutex;
  static std::optional<torch::Library> marker;
  static std::optional<torch::Library> fallback;
  const std::scoped_lock lock{mutex};
  auto& dispatcher = c10::Dispatcher::singleton();
  if (!dispatcher.hasBackendFallbackForDispatchKey(recording_key)) {
    try {
      marker.emplace(torch::Library::FRAGMENT, "fulmen", std::nullopt, __FILE__, __LINE__).def("records() -> ()");
      fallback.emplace(torch::Library::IMPL, "_", recording_key, __FILE__, __LINE__)
          .fallback(torch::CppFunction::makeFromBoxedFunction<pass_to_listener>());
    } catch (const c10::Error&) {  // someone else got there in the meantime
      marker.reset();
    }
  }
  return dispatcher.hasBackendFallbackForDispatchKey(recording_key) && dispatcher.findSchema({"fulmen::records", ""});
}

/// While it lives, `owner.hear(op, keys, stack)` gets this thread's operations, and must carry them out.
/// Before that, `owner.overhear(name, overload)` is told of each, and of the composite operations that they are part
/// of.
class [[nodiscard]] Interception {
 public:
  template <class Owner>
  explicit Interception(Owner& owner)
      : listener_{Listener::kind(), std::make_shared<Listener>(&owner, &deliver<Owner>, &announce<Owner>)} {}
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;
  ~Interception() { at::removeCallback(callback_); }

 private:
  template <class Owner>
  static void deliver(void* owner, const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack) {
    static_cast<Owner*>(owner)->hear(op, keys, stack);
  }

  template <class Owner>
  static void announce(void* owner, std::string_view name, std::string_view overload) {
    static_cast<Owner*>(owner)->overhear(name, overload);
  }

  c10::DebugInfoGuard listener_;
  c10::impl::IncludeDispatchKeyGuard key_{recording_key};
  at::RecordFunctionGuard callbacks_on_;
  at::CallbackHandle callback_ =
      at::addThreadLocalCallback(at::RecordFunctionCallback{announce_to_listener}.scopes({at::RecordScope::FUNCTION}));
};

}  // namespace fulmen::detail::capture

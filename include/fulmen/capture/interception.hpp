#pragma once

// Operations are caught on the dispatch key `Fake`, which lies below autograd and autocast and is otherwise unused.
// Everything shared lives inside LibTorch, so it works across shared libraries that hide their symbols.

#include <memory>
#include <mutex>
#include <optional>

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/library.h>

namespace fulmen::detail::capture {

inline constexpr c10::DispatchKey recording_key = c10::DispatchKey::Fake;

/// Who hears of a thread's operations. Autograd carries debug info over to its own threads.
struct Listener : c10::DebugInfoBase {
  using Hear = void (*)(void* owner, const c10::OperatorHandle&, c10::DispatchKeySet, c10::Stack&);

  Listener(void* its_owner, Hear its_hear) : owner{its_owner}, hear{its_hear} {}

  // A kind of our own would be a different one in each shared library.
  static c10::DebugInfoKind kind() { return c10::DebugInfoKind::TEST_INFO_2; }

  void* owner;
  Hear hear;
};

inline void pass_to_listener(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard not_what_it_calls{recording_key};
  const c10::DispatchKeySet rest = keys & c10::DispatchKeySet{c10::DispatchKeySet::FULL_AFTER, recording_key};
  if (const auto* listener = static_cast<Listener*>(c10::ThreadLocalDebugInfo::get(Listener::kind()))) {
    listener->hear(listener->owner, op, rest, *stack);
  } else {
    op.redispatchBoxed(rest, stack);
  }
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
class [[nodiscard]] Interception {
 public:
  template <class Owner>
  explicit Interception(Owner& owner)
      : listener_{Listener::kind(), std::make_shared<Listener>(&owner, &deliver<Owner>)} {}

 private:
  template <class Owner>
  static void deliver(void* owner, const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack) {
    static_cast<Owner*>(owner)->hear(op, keys, stack);
  }

  c10::DebugInfoGuard listener_;
  c10::impl::IncludeDispatchKeyGuard key_{recording_key};
};

}  // namespace fulmen::detail::capture

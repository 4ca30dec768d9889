#pragma once

#include <mutex>
#include <optional>
#include <typeinfo>
#include <utility>
#include <vector>

#include <torch/library.h>

#include <fulmen/graph/trace/direct_calls.hpp>
#include <fulmen/graph/trace/interception.hpp>

namespace fulmen::detail::graph {

/// `torch::autograd::grad` passes no dispatcher, so it is caught here. All else goes to LibTorch's own engine.
class GradientCatcher : public torch::autograd::Engine {
 public:
  torch::autograd::variable_list execute(const torch::autograd::edge_list& roots,
                                         const torch::autograd::variable_list& seeds, bool keep_graph,
                                         bool create_graph, bool accumulates,
                                         const torch::autograd::edge_list& targets) override {
    const CallListener* listener = is_catching_calls() ? CallListener::of_this_thread() : nullptr;
    if (listener == nullptr)
      return get_base_engine().execute(roots, seeds, keep_graph, create_graph, accumulates, targets);
    GradientRequest request{roots, seeds, targets, keep_graph, create_graph, accumulates};
    if (auto answer = listener->differentiate(listener->owner, request)) return *std::move(answer);
    return get_base_engine().execute(request.roots, seeds, keep_graph, create_graph, accumulates, request.targets);
  }
};

/// Registers a kernel under `kernel_key` for each operation. A fallback would not do, since LibTorch has its own for
/// that key. The template parameter only lets `can_hand_on` test what this LibTorch offers.
template <class Operator = c10::OperatorHandle>
class KernelCatchers {
 public:
  /// Covers the operations that are there now, unless some copy of this code has. In the first call, a kernel that is
  /// there already is LibTorch's own, as `alias` has one.
  static void add_all(bool is_first = false) {
    static std::mutex mutex;
    static std::vector<c10::RegistrationHandleRAII> registrations;
    const std::scoped_lock lock{mutex};
    struct : c10::WarningHandler {
      void process(const c10::Warning& /*warning*/) override {}
    } silence;  // about replacing those
    const c10::WarningUtils::WarningHandlerGuard quietly{&silence};
    auto& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      const std::optional<Operator> op = dispatcher.findSchema(name);
      if (!op) continue;
      const bool has_own = op->hasKernelForDispatchKey(kernel_key);
      if (has_own && !(is_first && name.name.starts_with("aten::"))) continue;
      if constexpr (can_hand_on) static_cast<void>(has_own ? replaced<true>(*op) : replaced<false>(*op));
      const auto kernel = has_own ? c10::KernelFunction::makeFromBoxedFunction<run<true>>()
                                  : c10::KernelFunction::makeFromBoxedFunction<run<false>>();
      registrations.push_back(dispatcher.registerImpl(name, kernel_key, kernel, std::nullopt, nullptr, "fulmen"));
    }
  }

 private:
  static constexpr bool can_hand_on = requires(const Operator& op) { op.getComputedKernelForDispatchKey(kernel_key); };

  /// The kernel that ours has replaced. It is the same for all operations of either kind, and the first call comes
  /// before any of them is covered.
  template <bool had_own>
  static const auto& replaced(const Operator& op) {
    static const auto kernel = op.getComputedKernelForDispatchKey(kernel_key);
    return kernel;
  }

  /// Without a listener the caller is `torch.func`, in a Python that was loaded later.
  template <bool had_own>
  static void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    if (pass_kernel_to_listener(op, keys, *stack)) return;
    if constexpr (can_hand_on) {
      replaced<had_own>(op).callBoxed(op, keys, stack);
    } else {
      TORCH_CHECK(false,
                  "fulmen: with this LibTorch, torch.func cannot be used in a process that has recorded a step.");
    }
  }
};

/// Holds what is registered with LibTorch, until the program ends or the shared library is unloaded.
class Registration {
 public:
  Registration() {
    calls_.fallback(torch::CppFunction::makeFromBoxedFunction<catch_call>());
    add_direct_catchers(direct_calls_);
    KernelCatchers<>::add_all(/*is_first=*/true);
    torch::autograd::set_default_engine_stub([]() -> torch::autograd::Engine& {
      static GradientCatcher catcher;
      return catcher;
    });
  }
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  ~Registration() { torch::autograd::set_default_engine_stub(torch::autograd::Engine::get_base_engine); }

 private:
  torch::Library calls_{torch::Library::IMPL, "_", call_key, __FILE__, __LINE__};
  torch::Library direct_calls_{torch::Library::IMPL, "aten", call_key, __FILE__, __LINE__};
};

inline constexpr const char* cannot_register =
    "another library uses LibTorch's spare dispatch key, or has its own autograd engine";

/// Registers with LibTorch, unless some copy of this code has. Returns the engine, which stays the default one for as
/// long as the registration holds, or null if another library holds the key or has an engine of its own.
inline const torch::autograd::Engine* register_with_libtorch() {
  using torch::autograd::Engine;
  static std::mutex mutex;
  static std::optional<Registration> registration;
  const std::scoped_lock lock{mutex};
  auto& dispatcher = c10::Dispatcher::singleton();
  if (!dispatcher.hasBackendFallbackForDispatchKey(call_key) &&
      &Engine::get_default_engine() == &Engine::get_base_engine()) {
    try {
      registration.emplace();
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): someone else got there in the meantime
    }
  }
  const Engine& engine = Engine::get_default_engine();
  return typeid(engine) == typeid(GradientCatcher) ? &engine : nullptr;
}

}  // namespace fulmen::detail::graph

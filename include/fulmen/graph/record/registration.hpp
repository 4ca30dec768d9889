#pragma once

#include <mutex>
#include <optional>
#include <typeinfo>
#include <utility>

#include <torch/library.h>

#include <fulmen/graph/record/direct_calls.hpp>
#include <fulmen/graph/record/interception.hpp>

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

/// All that is registered with LibTorch. It goes when the program or the shared library does.
class Registration {
 public:
  Registration() {
    calls_.fallback(torch::CppFunction::makeFromBoxedFunction<catch_call>());
    add_direct_catchers(direct_calls_);
    kernels_.fallback(torch::CppFunction::makeFromBoxedFunction<catch_kernel>());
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
  torch::Library kernels_{torch::Library::IMPL, "_", kernel_key, __FILE__, __LINE__};
};

inline constexpr const char* cannot_register =
    "another library uses LibTorch's spare dispatch keys, or has its own autograd engine";

/// Registers with LibTorch, unless some copy of this code has. Returns the engine, which stays the default one for as
/// long as the registration holds, or null if another library holds a key or has an engine of its own.
inline const torch::autograd::Engine* register_with_libtorch() {
  using torch::autograd::Engine;
  static std::mutex mutex;
  static std::optional<Registration> registration;
  const std::scoped_lock lock{mutex};
  auto& dispatcher = c10::Dispatcher::singleton();
  if (!dispatcher.hasBackendFallbackForDispatchKey(call_key) &&
      !dispatcher.hasBackendFallbackForDispatchKey(kernel_key) &&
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

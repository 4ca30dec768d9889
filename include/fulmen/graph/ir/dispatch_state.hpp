#pragma once

#include <optional>

#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/ScalarTypeToTypeMeta.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <fulmen/tensor/autocast.hpp>

namespace fulmen::detail::graph {

/// The settings of a thread that change what an operation does.
struct DispatchState {
  c10::DispatchKeySet included;
  c10::DispatchKeySet excluded;
  bool gradients = false;
  c10::ScalarType cpu_autocast = c10::ScalarType::Undefined;  ///< Undefined if it is off.
  c10::ScalarType cuda_autocast = c10::ScalarType::Undefined;
  bool caches_casts = false;
  c10::ScalarType default_type = c10::get_default_dtype_as_scalartype();  ///< This one is the whole process's.

  [[nodiscard]] bool autocasts() const {
    return cpu_autocast != c10::ScalarType::Undefined || cuda_autocast != c10::ScalarType::Undefined;
  }

  static DispatchState present() {
    const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    DispatchState state{keys.included_, keys.excluded_, c10::GradMode::is_enabled()};
    if (!state.excluded.has(c10::DispatchKey::AutocastCPU)) {
      state.cpu_autocast = at::autocast::get_autocast_dtype(c10::kCPU);
    }
    if (!state.excluded.has(c10::DispatchKey::AutocastCUDA)) {
      state.cuda_autocast = at::autocast::get_autocast_dtype(c10::kCUDA);
    }
    state.caches_casts = state.autocasts() && at::autocast::is_autocast_cache_enabled();
    return state;
  }

  friend bool operator==(const DispatchState&, const DispatchState&) = default;
};

/// Gives a thread these settings for the length of a scope.
class [[nodiscard]] DispatchStateGuard {
 public:
  explicit DispatchStateGuard(const DispatchState& state)
      : keys_{state.included, state.excluded},
        gradients_{state.gradients},
        cpu_{exchange(c10::kCPU, state.cpu_autocast)},
        cuda_{exchange(c10::kCUDA, state.cuda_autocast)} {
    if (state.default_type != c10::get_default_dtype_as_scalartype()) {
      default_type_ = c10::get_default_dtype();
      c10::set_default_dtype(c10::scalarTypeToTypeMeta(state.default_type));
    }
    if (!state.autocasts()) return;
    cached_casts_ = at::autocast::is_autocast_cache_enabled();
    at::autocast::set_autocast_cache_enabled(state.caches_casts);
  }
  DispatchStateGuard(const DispatchStateGuard&) = delete;
  DispatchStateGuard& operator=(const DispatchStateGuard&) = delete;
  ~DispatchStateGuard() {
    exchange(c10::kCPU, cpu_);
    exchange(c10::kCUDA, cuda_);
    if (default_type_) c10::set_default_dtype(*default_type_);
    if (cached_casts_) at::autocast::set_autocast_cache_enabled(*cached_casts_);
  }

 private:
  static c10::ScalarType exchange(c10::DeviceType device, c10::ScalarType type) {
    if (type == c10::ScalarType::Undefined) return type;
    const c10::ScalarType before = at::autocast::get_autocast_dtype(device);
    at::autocast::set_autocast_dtype(device, type);
    return before;
  }

  c10::impl::ForceDispatchKeyGuard keys_;
  c10::AutoGradMode gradients_;
  c10::ScalarType cpu_;
  c10::ScalarType cuda_;
  std::optional<bool> cached_casts_;
  std::optional<caffe2::TypeMeta> default_type_;
};

}  // namespace fulmen::detail::graph

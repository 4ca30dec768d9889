#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>
#include <c10/macros/Export.h>

// Declared here because ATen/autocast_mode.h includes every operator of ATen, which adds many seconds to a build.
// NOLINTBEGIN(readability-redundant-declaration)
namespace at::autocast {
TORCH_API bool is_autocast_enabled(c10::DeviceType device_type);
TORCH_API void set_autocast_enabled(c10::DeviceType device_type, bool enabled);
TORCH_API c10::ScalarType get_autocast_dtype(c10::DeviceType device_type);
TORCH_API void set_autocast_dtype(c10::DeviceType device_type, c10::ScalarType dtype);
TORCH_API bool is_autocast_cache_enabled();
TORCH_API void set_autocast_cache_enabled(bool enabled);
}  // namespace at::autocast
// NOLINTEND(readability-redundant-declaration)

namespace fulmen {

/// Turns autocast on for this thread while it lives, then puts the earlier settings back.
class [[nodiscard]] Autocast {
 public:
  Autocast(c10::Device device, c10::ScalarType type);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  void set(bool enabled, bool caching, c10::ScalarType type) const;

  c10::DeviceType device_;
  bool was_enabled_;
  bool was_caching_;
  c10::ScalarType earlier_type_;
};

}  // namespace fulmen

#include <fulmen/tensor/autocast.hpp>

namespace fulmen {

Autocast::Autocast(c10::Device device, c10::ScalarType type)
    : device_{device.type()},
      was_enabled_{at::autocast::is_autocast_enabled(device_)},
      was_caching_{at::autocast::is_autocast_cache_enabled()},
      earlier_type_{at::autocast::get_autocast_dtype(device_)} {
  // LibTorch's cache of cast weights is shared by all threads, and goes stale if a step updates the weights itself.
  set(true, false, type);
}

Autocast::~Autocast() { set(was_enabled_, was_caching_, earlier_type_); }

void Autocast::set(bool enabled, bool caching, c10::ScalarType type) const {
  at::autocast::set_autocast_enabled(device_, enabled);
  at::autocast::set_autocast_cache_enabled(caching);
  at::autocast::set_autocast_dtype(device_, type);
}

}  // namespace fulmen

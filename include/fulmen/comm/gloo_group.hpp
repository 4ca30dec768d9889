#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/environment.hpp>
#include <fulmen/base/os/scheduling.hpp>
#include <fulmen/comm/cluster.hpp>
#include <fulmen/comm/master_address.hpp>
#include <fulmen/comm/process_group_gloo.hpp>

// Makes a Gloo process group, relying as little as can be on the declaration of its class.

namespace fulmen::detail {

/// An object whose true size only LibTorch knows, in ample room that shows how far its constructor has written.
template <class T>
class PaddedObject {
 public:
  static constexpr std::size_t room = 16384;

  template <class... Args>
  explicit PaddedObject(const Args&... args) {
    bytes_.fill(untouched);
    object_ = new (bytes_.data()) T(args...);
  }
  PaddedObject(const PaddedObject&) = delete;
  PaddedObject& operator=(const PaddedObject&) = delete;
  ~PaddedObject() { get()->~T(); }

  [[nodiscard]] T* get() const { return object_; }

  [[nodiscard]] bool ends_within(std::size_t size) const {
    return std::ranges::all_of(std::span{bytes_}.subspan(size), [](std::byte byte) { return byte == untouched; });
  }

 private:
  static constexpr std::byte untouched{0xa5};

  alignas(64) std::array<std::byte, room> bytes_;
  // Volatile, or the optimizer would bind virtual calls to the base class, as the declaration overrides none.
  T* volatile object_;
};

inline void require_known_layout(bool is_known, std::string_view name) {
  if (is_known) return;
  misconfigured(
      "[Gloo] this LibTorch lays {} out otherwise than fulmen expects. Build with the headers of the LibTorch that you "
      "link, and if that is newer than 2.14, put Gloo's own headers on the include path.",
      name);
}

/// Throws unless LibTorch's constructor puts each member where `Options` has it, and nothing behind them.
template <class Options>
void check_gloo_options() {
  constexpr std::chrono::milliseconds timeout{12345};
  const PaddedObject<Options> probe{timeout};
  const Options& options = *probe.get();
  require_known_layout(probe.ends_within(sizeof(Options)) && options.timeout == timeout &&
                           options.devices.data() == nullptr && options.devices.capacity() == 0 && options.threads == 2,
                       "ProcessGroupGloo::Options");
}

inline auto gloo_device(const Cluster& cluster, std::string interface) {
  using Group = c10d::ProcessGroupGloo;
  // Gloo's socket thread spins while another thread holds a socket's lock. If it pre-empts that thread, each message
  // takes a millisecond or two. So it starts under SCHED_BATCH.
  const PatientThreads patient;
  if (interface.empty() && !is_loopback(cluster.master_addr)) interface = environment_variable("GLOO_SOCKET_IFNAME");
  if (!interface.empty()) return Group::createDeviceForInterface(interface);
  return Group::createDeviceForHostname(address_towards(cluster.master_addr, cluster.master_port));
}

/// Connects to the other ranks. Call `check_gloo_options` first.
inline std::shared_ptr<c10d::Backend> make_gloo_group(const Cluster& cluster,
                                                      const c10::intrusive_ptr<c10d::Store>& store,
                                                      const std::string& interface, std::chrono::milliseconds timeout) {
  using Group = PaddedObject<c10d::ProcessGroupGloo>;
  const auto options = c10::make_intrusive<c10d::ProcessGroupGloo::Options>(timeout);
  options->devices.push_back(gloo_device(cluster, interface));
  const auto group = std::make_shared<Group>(store, cluster.rank, cluster.world_size, options);
  c10d::Backend* const backend = group->get();
  require_known_layout(group->ends_within(Group::room / 2) && backend->getRank() == cluster.rank &&
                           backend->getSize() == cluster.world_size && backend->getBackendName() == "gloo",
                       "ProcessGroupGloo");
  return {group, backend};
}

}  // namespace fulmen::detail

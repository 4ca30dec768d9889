#pragma once

// fulmen's Meson, CMake and pkg-config files define FULMEN_NCCL where they find a LibTorch with CUDA, and the headers
// of CUDA and NCCL.

#include <array>
#include <chrono>
#include <concepts>
#include <memory>
#include <new>
#include <optional>
#include <string>

#ifdef FULMEN_NCCL
#ifndef USE_C10D_NCCL
#define USE_C10D_NCCL
#endif
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include <fulmen/comm/gloo.hpp>

namespace fulmen {

/// How an `Nccl` communicator connects.
struct NcclOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// This process's place in the job. By default the launcher's variables give it.
  std::optional<Cluster> cluster{};
  /// This rank's GPU, which `Cuda` then takes too. By default it is the local rank, or the only visible one.
  std::optional<Count> index{};
  /// The network interface for messages between the hosts, as for `Gloo`. NCCL reads `NCCL_SOCKET_IFNAME`.
  std::string interface{};
  /// How long to wait for all ranks to arrive.
  std::chrono::milliseconds rendezvous_timeout = std::chrono::minutes{5};
  /// How long to wait in a collective for a rank that is alive.
  std::chrono::milliseconds timeout = std::chrono::minutes{30};
};

namespace detail {

#ifdef FULMEN_NCCL
/// The options hold a struct of NCCL's that grows with each release, and LibTorch may have been built with another
/// release than the one whose header is here. So they get room to spare, and the destructor here never runs.
inline c10::intrusive_ptr<c10d::ProcessGroupNCCL::Options> nccl_options() {
  using Options = c10d::ProcessGroupNCCL::Options;
  struct alignas(Options) Room {
    std::array<char, sizeof(Options) + 1024> bytes;
  };
  auto* options = new (new Room{}) Options{};
  auto kept = c10::intrusive_ptr<Options>::unsafe_steal_from_new(options);
  c10::raw::intrusive_ptr::incref(options);
  return kept;
}
#endif

template <class Options>
DeviceGroup nccl_group([[maybe_unused]] const Options& options) {
#ifdef FULMEN_NCCL
  const auto connect = [timeout = options.timeout](const Cluster& cluster,
                                                   const c10::intrusive_ptr<c10d::Store>& store) {
    const c10::intrusive_ptr<c10d::ProcessGroupNCCL::Options> settings = nccl_options();
    // NCCL ignores the timeout of a single collective. Its watchdog ends the process, so the hosts' must come first.
    settings->timeout = timeout + std::chrono::seconds{30};
    const auto owner = std::make_shared<c10::intrusive_ptr<c10d::Backend>>(
        c10::make_intrusive<c10d::ProcessGroupNCCL>(store, cluster.rank, cluster.world_size, settings));
    return std::shared_ptr<c10d::Backend>{owner, owner->get()};
  };
  return {options.index, connect};
#else
  static_assert(sizeof(Options) == 0,
                "fulmen: Nccl needs a LibTorch with CUDA, and the headers of CUDA and NCCL, but the build found none. "
                "Install them as docs/gpu.md tells and configure again, or use Ddp<Gloo>.");
  return {};
#endif
}

}  // namespace detail

/// A communicator between NVIDIA GPUs, through the NCCL inside LibTorch. It meets, waits and fails as `Gloo` does,
/// which carries its tensors on the host, so that no step waits for a GPU.
class Nccl : public detail::Connection {
 public:
  template <class Options = NcclOptions>
    requires std::same_as<Options, NcclOptions>
  explicit Nccl(const Options& options = {}) : Connection{"Nccl", options, detail::nccl_group(options)} {}
};

}  // namespace fulmen

#pragma once

#include <chrono>
#include <optional>
#include <string>

#include <fulmen/comm/connection.hpp>

namespace fulmen {

/// How a `Gloo` communicator connects.
struct GlooOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  /// This process's place in the job. By default the launcher's variables give it.
  std::optional<Cluster> cluster{};
  /// The network interface. By default it is `GLOO_SOCKET_IFNAME`, or else the one that leads to rank 0.
  std::string interface{};
  /// How long to wait for all ranks to arrive.
  std::chrono::milliseconds rendezvous_timeout = std::chrono::minutes{5};
  /// How long to wait in a collective for a rank that is alive.
  std::chrono::milliseconds timeout = std::chrono::minutes{30};
};

/// A communicator over TCP, through the Gloo inside LibTorch. Constructing it waits for all ranks. Copies share the
/// connections. Once a rank has failed, every call throws a `DistributedError` that names it.
class Gloo : public detail::Connection {
 public:
  Gloo() : Gloo{GlooOptions{}} {}
  explicit Gloo(const GlooOptions& options) : Connection{"Gloo", options} {}
};

}  // namespace fulmen

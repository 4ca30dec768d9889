#pragma once

#include <optional>
#include <string>

#include <fmt/format.h>

#include <fulmen/base/os/socket.hpp>
#include <fulmen/comm/cluster.hpp>
#include <fulmen/comm/communicator.hpp>

// Which of this machine's addresses a job uses.

namespace fulmen::detail {

/// Calls a member of a socket for the address at which the ranks meet.
template <class Member>
auto with_master(const std::string& machine, int port, Socket::Type type, Member member) try {
  return (Socket{machine, port, type}.*member)();
} catch (const SocketError& error) {
  throw DistributedError{fmt::format("{}. Check MASTER_ADDR and MASTER_PORT.", error.what())};
}

/// The address of this machine from which the master is reached.
inline std::string address_towards(const std::string& master, int port) {
  return with_master(master, port, Socket::Type::datagram, &Socket::own_address);
}

/// The master's address in digits. Nothing if only other machines can resolve it: Debian, for one, gives a machine's
/// own name the address 127.0.1.1.
inline std::optional<std::string> resolved_master(const Cluster& cluster) {
  std::string address = with_master(cluster.master_addr, cluster.master_port, Socket::Type::datagram, &Socket::address);
  const bool is_whole_job_here = cluster.one_machine || cluster.world_size == 1 || is_loopback(cluster.master_addr);
  if (is_loopback(address) && !is_whole_job_here) return std::nullopt;
  return address;
}

/// A socket that listens for the other ranks on one interface. Nothing if rank 0 cannot know which one they will use;
/// it then listens on all.
inline std::optional<int> listen_as_master(const Cluster& cluster) {
  std::optional<std::string> address = resolved_master(cluster);
  if (!address) return std::nullopt;
  const int port = cluster.master_port;
  // An address that is forwarded to this machine, as to a container, is on none of its interfaces.
  if (!with_master(*address, port, Socket::Type::datagram, &Socket::is_local))
    address = address_towards(*address, port);
  return with_master(*address, port, Socket::Type::stream, &Socket::release_listening);
}

}  // namespace fulmen::detail

#pragma once

#include <array>
#include <cerrno>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

#include <fmt/format.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <fulmen/distributed/error.hpp>

namespace fulmen::detail {

/// Goes by the spelling, since a machine's own name may mean loopback to it and a real address to the others.
inline bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

/// A socket for the first address of a host.
class Socket {
 public:
  Socket(const std::string& host, int port, int type) : name_{fmt::format("{}:{}", host, port)} {
    addrinfo hints{};
    hints.ai_socktype = type;
    addrinfo* found = nullptr;
    const char* const name = host == "localhost" ? "127.0.0.1" : host.c_str();
    if (const int error = getaddrinfo(name, std::to_string(port).c_str(), &hints, &found); error != 0) {
      throw DistributedError{fmt::format("[Gloo] cannot find '{}': {}. Check MASTER_ADDR.", host, gai_strerror(error))};
    }
    address_.reset(found);
    descriptor_ = socket(found->ai_family, type | SOCK_CLOEXEC, 0);
    check(descriptor_, "open a socket for");
  }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  /// Listens at that address alone, and hands the descriptor over.
  [[nodiscard]] int release_listening() {
    const int yes = 1;
    check(setsockopt(descriptor_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes), "listen at");
    check(bind(descriptor_, address_->ai_addr, address_->ai_addrlen), "listen at");
    check(listen(descriptor_, SOMAXCONN), "listen at");
    return std::exchange(descriptor_, -1);
  }

  /// The address of this machine from which the host is reached. A datagram socket learns it without sending anything.
  [[nodiscard]] std::string own_address() const {
    check(connect(descriptor_, address_->ai_addr, address_->ai_addrlen), "find a route to");
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    auto* const own = reinterpret_cast<sockaddr*>(&storage);
    check(getsockname(descriptor_, own, &size), "find a route to");
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(own, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    return text.data();
  }

 private:
  struct FreeAddress {
    void operator()(addrinfo* address) const { freeaddrinfo(address); }
  };

  void check(int result, const char* action) const {
    if (result >= 0) return;
    throw DistributedError{fmt::format("[Gloo] cannot {} {}: {}. Check MASTER_ADDR and MASTER_PORT.", action, name_,
                                       std::generic_category().message(errno))};
  }

  std::string name_;
  std::unique_ptr<addrinfo, FreeAddress> address_;
  int descriptor_ = -1;
};

}  // namespace fulmen::detail

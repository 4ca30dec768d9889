#pragma once

#include <array>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include <fmt/format.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <fulmen/base/os/descriptor.hpp>

namespace fulmen::detail {

/// Judges by the spelling alone, since a machine's own name may mean loopback to it and a real address to the others.
inline bool is_loopback(const std::string& machine) {
  return machine == "localhost" || machine == "::1" ||
         (machine.starts_with("127.") && machine.find_first_not_of("0123456789.") == std::string::npos);
}

/// A name was not found, or a socket could not be used. The message starts with "cannot".
struct SocketError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A socket for the first address of a machine.
class Socket {
 public:
  enum class Type : int { stream = SOCK_STREAM, datagram = SOCK_DGRAM };

  Socket(const std::string& machine, int port, Type type) : name_{fmt::format("{}:{}", machine, port)} {
    addrinfo hints{};
    hints.ai_socktype = static_cast<int>(type);
    addrinfo* found = nullptr;
    const char* const name = machine == "localhost" ? "127.0.0.1" : machine.c_str();
    if (const int error = getaddrinfo(name, std::to_string(port).c_str(), &hints, &found); error != 0) {
      throw SocketError{fmt::format("cannot find '{}': {}", machine, gai_strerror(error))};
    }
    address_.reset(found);
    occupy_standard_descriptors();
    descriptor_ = socket(found->ai_family, hints.ai_socktype | SOCK_CLOEXEC, 0);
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

  /// The address of this machine from which the other is reached. A datagram socket learns it without sending anything.
  [[nodiscard]] std::string own_address() const {
    check(connect(descriptor_, address_->ai_addr, address_->ai_addrlen), "find a route to");
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    auto* const own = reinterpret_cast<sockaddr*>(&storage);
    check(getsockname(descriptor_, own, &size), "find a route to");
    return in_digits(own, size);
  }

  /// The address that the machine's name has here.
  [[nodiscard]] std::string address() const { return in_digits(address_->ai_addr, address_->ai_addrlen); }

  /// Whether an interface of this machine has the address. Finding out uses the socket up.
  [[nodiscard]] bool is_local() const {
    return bind(descriptor_, address_->ai_addr, address_->ai_addrlen) == 0 || errno != EADDRNOTAVAIL;
  }

 private:
  struct FreeAddress {
    void operator()(addrinfo* address) const { freeaddrinfo(address); }
  };

  static std::string in_digits(const sockaddr* address, socklen_t size) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    return text.data();
  }

  void check(int result, const char* action) const {
    if (result >= 0) return;
    throw SocketError{fmt::format("cannot {} {}: {}", action, name_, std::generic_category().message(errno))};
  }

  std::string name_;
  std::unique_ptr<addrinfo, FreeAddress> address_;
  int descriptor_ = -1;
};

}  // namespace fulmen::detail

#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

namespace fulmen::detail {

/// Goes by the spelling, since a machine's own name may mean loopback to it and a real address to the others.
bool is_loopback(const std::string& machine);

/// A name was not found, or a socket could not be used. The message starts with "cannot".
struct SocketError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A socket for the first address of a machine.
class Socket {
 public:
  enum class Type : int { stream = SOCK_STREAM, datagram = SOCK_DGRAM };

  Socket(const std::string& machine, int port, Type type);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket();

  /// Listens at that address alone, and hands the descriptor over.
  [[nodiscard]] int release_listening();

  /// The address of this machine from which the other is reached. A datagram socket learns it without sending anything.
  [[nodiscard]] std::string own_address() const;

  /// The address that the machine's name has here.
  [[nodiscard]] std::string address() const { return in_digits(address_->ai_addr, address_->ai_addrlen); }

  /// Whether an interface of this machine has the address. Finding out uses the socket up.
  [[nodiscard]] bool is_local() const;

 private:
  struct FreeAddress {
    void operator()(addrinfo* address) const;
  };

  static std::string in_digits(const sockaddr* address, socklen_t size);

  void check(int result, const char* action) const;

  std::string name_;
  std::unique_ptr<addrinfo, FreeAddress> address_;
  int descriptor_ = -1;
};

}  // namespace fulmen::detail

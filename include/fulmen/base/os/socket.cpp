#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include <fulmen/base/os/descriptor.hpp>
#include <fulmen/base/os/socket.hpp>

namespace fulmen::detail {

bool is_loopback(const std::string& machine) {
  return machine == "localhost" || machine == "::1" ||
         (machine.starts_with("127.") && machine.find_first_not_of("0123456789.") == std::string::npos);
}

Socket::Socket(const std::string& machine, int port, Type type) : name_{fmt::format("{}:{}", machine, port)} {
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

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

int Socket::release_listening() {
  const int yes = 1;
  check(setsockopt(descriptor_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes), "listen at");
  check(bind(descriptor_, address_->ai_addr, address_->ai_addrlen), "listen at");
  check(listen(descriptor_, SOMAXCONN), "listen at");
  return std::exchange(descriptor_, -1);
}

std::string Socket::own_address() const {
  check(connect(descriptor_, address_->ai_addr, address_->ai_addrlen), "find a route to");
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* const own = reinterpret_cast<sockaddr*>(&storage);
  check(getsockname(descriptor_, own, &size), "find a route to");
  return in_digits(own, size);
}

bool Socket::is_local() const {
  return bind(descriptor_, address_->ai_addr, address_->ai_addrlen) == 0 || errno != EADDRNOTAVAIL;
}

void Socket::FreeAddress::operator()(addrinfo* address) const { freeaddrinfo(address); }

std::string Socket::in_digits(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

void Socket::check(int result, const char* action) const {
  if (result >= 0) return;
  throw SocketError{fmt::format("cannot {} {}: {}", action, name_, std::generic_category().message(errno))};
}

}  // namespace fulmen::detail

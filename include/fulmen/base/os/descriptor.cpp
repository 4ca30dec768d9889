#include <fcntl.h>
#include <unistd.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/descriptor.hpp>

namespace fulmen::detail {

void occupy_standard_descriptors() noexcept {
  int descriptor = 0;
  while (descriptor >= 0 && descriptor <= STDERR_FILENO) descriptor = ::open("/dev/null", O_RDWR);
  if (descriptor >= 0) ::close(descriptor);
}

Descriptor::Descriptor(const std::filesystem::path& path, int flags, const char* action) {
  occupy_standard_descriptors();
  descriptor_ = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor_ < 0) system_failure(action);
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

Descriptor::~Descriptor() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

}  // namespace fulmen::detail

#include <cstring>
#include <string_view>

#include <ATen/ops/zeros.h>

#include <fulmen/comm/collectives.hpp>
#include <fulmen/comm/message.hpp>

namespace fulmen::detail {

Envelope::Envelope(const State& state) : bytes_{to_message(state)} {
  const std::size_t length = bytes_.size() + sizeof length;
  bytes_.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
}

at::Tensor Envelope::part(std::size_t begin, std::size_t end) const {
  at::Tensor tensor = at::zeros({static_cast<std::int64_t>(end - begin)}, at::kByte);
  if (begin < bytes_.size()) bytes_.copy(static_cast<char*>(tensor.data_ptr()), end - begin, begin);
  return tensor;
}

std::size_t Envelope::length(const at::Tensor& head) {
  std::size_t length = 0;
  std::memcpy(&length, head.const_data_ptr(), sizeof length);
  return length;
}

State Envelope::open(const at::Tensor& head, const at::Tensor& tail) {
  std::string bytes{static_cast<const char*>(head.const_data_ptr()), head.nbytes()};
  if (tail.defined()) bytes.append(static_cast<const char*>(tail.const_data_ptr()), tail.nbytes());
  return from_message(std::string_view{bytes}.substr(sizeof(std::size_t)));
}

at::ScalarType wire_type(at::ScalarType type) {
  if (c10::isIntegralType(type, /*includeBool=*/true)) return at::kLong;
  return c10::toRealValueType(type) == at::kDouble ? at::kDouble : at::kFloat;
}

at::TensorOptions wire_options(const at::Tensor& tensor) {
  return at::TensorOptions{tensor.device()}.dtype(wire_type(tensor.scalar_type()));
}

}  // namespace fulmen::detail

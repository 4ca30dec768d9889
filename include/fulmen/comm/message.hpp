#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/util/safe_numerics.h>

#include <fulmen/comm/communicator.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

// A `State` as bytes, for the journey between two ranks. Both run the same program, so numbers keep their byte order.

namespace fulmen::detail {

enum class MessageTag : std::uint8_t { none, boolean, integer, number, string, tensor, list, dict };

class MessageWriter {
 public:
  void operator()(std::monostate /*nothing*/) { put(MessageTag::none); }
  void operator()(bool value) { put(MessageTag::boolean, value); }
  void operator()(std::int64_t value) { put(MessageTag::integer, value); }
  void operator()(double value) { put(MessageTag::number, value); }

  void operator()(const std::string& text) {
    put(MessageTag::string, text.size());
    bytes += text;
  }

  void operator()(const at::Tensor& tensor) {
    const at::Tensor dense = plain_on_host(tensor);
    put(MessageTag::tensor, dense.scalar_type(), dense.sizes().size());
    for (const std::int64_t extent : dense.sizes()) put(extent);
    if (dense.numel() > 0) bytes.append(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
  }

  void operator()(const State::List& list) {
    put(MessageTag::list, list.size());
    for (const State& element : list) element.visit(*this);
  }

  void operator()(const State::Dict& dict) {
    put(MessageTag::dict, dict.size());
    for (const auto& [key, value] : dict) {
      (*this)(key);
      value.visit(*this);
    }
  }

  std::string bytes;

 private:
  void put(const auto&... values) { (bytes.append(reinterpret_cast<const char*>(&values), sizeof values), ...); }
};

/// Allocates no more than the message could hold, and follows at most 100 levels of nesting.
class MessageReader {
 public:
  explicit MessageReader(std::string_view bytes) : rest_{bytes} {}

  State read(int depth = 0) {
    require(depth <= deepest);
    switch (get<MessageTag>()) {
      case MessageTag::none:
        return {};
      case MessageTag::boolean:
        return get<std::uint8_t>() != 0;
      case MessageTag::integer:
        return get<std::int64_t>();
      case MessageTag::number:
        return get<double>();
      case MessageTag::string:
        return take(get<std::size_t>());
      case MessageTag::tensor:
        return read_tensor();
      case MessageTag::list:
        return read_list(depth);
      case MessageTag::dict:
        return read_dict(depth);
    }
    garbled();
  }

 private:
  static constexpr int deepest = 100;

  [[noreturn]] static void garbled() {
    throw DistributedError{
        "a message between ranks is garbled. All ranks must make the same collective calls in one order."};
  }

  static void require(bool condition) {
    if (!condition) garbled();
  }

  std::string_view take(std::size_t size) {
    require(size <= rest_.size());
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  template <class T>
  T get() {
    T value{};
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  at::Tensor read_tensor() {
    const auto type = get<at::ScalarType>();
    require(type >= at::kByte && type < at::ScalarType::Undefined && !c10::isQIntType(type));
    std::vector<std::int64_t> shape;
    for (auto left = get<std::size_t>(); left > 0; --left) {
      shape.push_back(get<std::int64_t>());
      require(shape.back() >= 0);
    }
    std::uint64_t size = 0;
    require(!c10::safe_multiplies_u64(shape, &size) && size <= rest_.size());
    const std::string_view data = take(size * c10::elementSize(type));
    at::Tensor tensor = at::empty(shape, type);
    data.copy(static_cast<char*>(tensor.data_ptr()), data.size());
    return tensor;
  }

  State::List read_list(int depth) {
    State::List list;
    for (auto left = get<std::size_t>(); left > 0; --left) list.push_back(read(depth + 1));
    return list;
  }

  State::Dict read_dict(int depth) {
    State::Dict dict;
    for (auto left = get<std::size_t>(); left > 0; --left) {
      require(get<MessageTag>() == MessageTag::string);
      const std::string_view key = take(get<std::size_t>());
      dict.emplace_back(key, read(depth + 1));
    }
    return dict;
  }

  std::string_view rest_;
};

inline std::string to_message(const State& state) {
  MessageWriter writer;
  state.visit(writer);
  return std::move(writer.bytes);
}

inline State from_message(std::string_view bytes) { return MessageReader{bytes}.read(); }

}  // namespace fulmen::detail

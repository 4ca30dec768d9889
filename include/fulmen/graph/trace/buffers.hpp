#pragma once

#include <cstddef>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include <fulmen/graph/ir/graph.hpp>

namespace fulmen::detail::graph {

/// Builds the graph of the present segment, and knows which of its values each storage of a shadow run holds.
class Buffers {
 public:
  struct Buffer {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // keeps the address taken
    Value source;           ///< The value that stands for it in a segment that has not computed it.
    bool is_blank = false;  ///< Only allocated so far, so a composite may yet fill it through a pointer.
    std::size_t value = none;
    std::size_t segment = none;  ///< The segment to whose graph `value` belongs.
  };

  Graph graph;

  [[nodiscard]] bool knows(const at::Tensor& tensor) const {
    return buffers_.contains(tensor.storage().unsafeGetStorageImpl());
  }

  /// Notes a storage. It becomes a value of the graph only when something uses it.
  Buffer& add(const at::Tensor& tensor, Value source) {
    const c10::Storage& storage = tensor.storage();
    source.device = storage.device();
    return buffers_
        .insert_or_assign(storage.unsafeGetStorageImpl(), Buffer{storage.getWeakStorageImpl(), std::move(source)})
        .first->second;
  }

  /// An unknown storage is one that a composite operation has filled without a kernel, as for a number.
  Buffer& of(const at::Tensor& tensor, std::size_t origin) {
    const auto found = buffers_.find(tensor.storage().unsafeGetStorageImpl());
    if (found != buffers_.end()) return found->second;
    Buffer& made = add(tensor, {.bytes = static_cast<Index>(tensor.storage().nbytes()), .origin = origin});
    made.is_blank = true;
    return made;
  }

  /// The value that a buffer holds now. Backward reads an input as it is then, so that is another value than forward's.
  std::size_t value_of(Buffer& buffer, Phase phase) {
    if (phase == Phase::backward && buffer.source.role == Value::Role::input) {
      buffer.source.role = Value::Role::live_input;
      buffer.source.is_saved = true;
      buffer.segment = none;
    }
    if (buffer.segment != segment_) hold(buffer, graph.add(buffer.source));
    return buffer.value;
  }

  void hold(Buffer& buffer, std::size_t value) {
    if (graph.values[value].role == Value::Role::computed) computed_.push_back(&buffer);
    buffer.value = value;
    buffer.segment = segment_;
  }

  /// Ends the segment, and returns its graph. That keeps each value whose storage is still alive, and then those that
  /// the host `wants`.
  Graph cut(std::span<const std::size_t> wants) {
    const auto keep = [&](std::size_t value) {
      const Value& own = graph.values[value];
      graph.kept.push_back({value, c10::kByte, {own.bytes}, {1}});
      return Value{.role = Value::Role::kept,
                   .bytes = own.bytes,
                   .device = own.device,
                   .index = kept_++,
                   .is_data_dependent = own.is_data_dependent};
    };
    for (Buffer* buffer : std::exchange(computed_, {})) {
      if (!buffer->storage.expired() && std::exchange(buffer->segment, none) == segment_)
        buffer->source = keep(buffer->value);
    }
    for (const std::size_t value : wants) keep(value);
    graph.wanted = wants.size();
    ++segment_;
    return std::exchange(graph, {});
  }

  /// How many values all segments so far have kept.
  [[nodiscard]] std::size_t kept() const { return kept_; }

 private:
  std::unordered_map<const c10::StorageImpl*, Buffer> buffers_;
  std::vector<Buffer*> computed_;  // in this segment
  std::size_t segment_ = 0;
  std::size_t kept_ = 0;
};

}  // namespace fulmen::detail::graph

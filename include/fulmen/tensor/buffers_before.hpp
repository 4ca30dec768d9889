#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <torch/nn/module.h>

#include <fulmen/tensor/finite.hpp>

namespace fulmen::detail {

/// A module's buffers and small frozen parameters before a batch. A bad batch spoils batch norm's statistics long
/// before its update is dropped.
class BuffersBefore {
 public:
  BuffersBefore();
  BuffersBefore(BuffersBefore&&) noexcept;
  BuffersBefore& operator=(BuffersBefore&&) noexcept;
  ~BuffersBefore();

  /// Listing a module's buffers takes longer than a small step, so that is done once for each `epoch`.
  void keep(const torch::nn::Module& module, std::int64_t epoch);

  /// Gives the numbers that the batch has made NaN or infinite their earlier values, and all the others too if the
  /// `loss` is not finite either. Returns whether it did, on the buffers' device, or nothing if it surely did not.
  at::Tensor put_back_if_spoiled(const at::Tensor& loss) {
    return buffers_.empty() ? at::Tensor{} : find_and_restore(loss);
  }

  void put_back();

 private:
  static constexpr std::size_t small_bytes = 64 << 10;

  struct Buffer {
    at::Tensor live;
    at::Tensor before{};
    std::int64_t version = 0;
    const void* memory = nullptr;

    [[nodiscard]] bool fits() const;

    /// Batch norm changes its statistics without counting a version, so only a large buffer's version is believed.
    [[nodiscard]] bool may_have_changed() const;

    [[nodiscard]] bool is_plain() const { return is_host_block(live) && before.strides() == live.strides(); }

    [[nodiscard]] bool is_surely_sound() const;
  };

  void list(const torch::nn::Module& module);

  void copy();

  at::Tensor find_and_restore(const at::Tensor& loss);

  std::vector<Buffer> buffers_;
  std::int64_t epoch_ = -1;
};

}  // namespace fulmen::detail

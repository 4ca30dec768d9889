#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

namespace fulmen::detail {

/// The gradients of several parameters, side by side in one tensor that travels as one message.
class GradientBucket {
 public:
  /// `spare` more elements follow the gradients.
  GradientBucket(std::span<const at::Tensor> parameters, std::int64_t spare);

  /// The elements that a parameter takes: whole cache lines.
  static std::int64_t room(const at::Tensor& parameter);

  [[nodiscard]] const at::Tensor& buffer() const noexcept { return buffer_; }
  [[nodiscard]] const at::Tensor& spare() const noexcept { return spare_; }
  [[nodiscard]] std::size_t size() const noexcept { return slots_.size(); }

  /// Whether the parameters still have their shapes.
  [[nodiscard]] bool fits() const;

  /// Copies the gradients in, times `factor`. A missing one counts as zero.
  void pack(double factor);

  /// Whether a gradient has changed since `pack`.
  [[nodiscard]] bool stale() const;

  /// Copies the gradients back, times `factor`. `users` counts the ranks that had each: one that none had stays
  /// missing.
  void unpack(double factor, std::span<const double> users);

 private:
  struct Slot {
    at::Tensor parameter{};
    at::Tensor view{};
    at::Tensor packed{};
    std::int64_t version = 0;
  };

  at::Tensor buffer_;
  at::Tensor spare_;
  std::vector<Slot> slots_;
};

/// Cuts parameters into buckets of one device and type, of about `capacity` bytes. The first is small, so that it
/// leaves early. The last has `spare` more elements.
std::vector<GradientBucket> make_buckets(std::span<const at::Tensor> parameters, std::int64_t capacity,
                                         std::int64_t spare);

}  // namespace fulmen::detail

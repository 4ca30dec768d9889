#pragma once

#include <cstdint>
#include <vector>

#include <fulmen/policies/ipu/layout.hpp>
#include <fulmen/policies/ipu/runtime.hpp>
#include <fulmen/tensor/batch.hpp>

namespace fulmen::detail::ipu {

/// Keeps what the output mode asks for of one call's micro-batches, which arrive replica fastest.
class Outputs {
 public:
  Outputs(const Options& options, const Layout& layout);

  void add(std::int64_t step, std::int64_t replica, const Tensors& outputs);

  [[nodiscard]] Tensors result() const { return pieces_.size() == 1 ? pieces_[0] : concatenate_batches(pieces_); }

 private:
  static std::int64_t period(const Options& options, const Layout& layout);

  OutputMode mode_;
  std::int64_t period_;
  std::vector<Tensors> pieces_;
};

}  // namespace fulmen::detail::ipu

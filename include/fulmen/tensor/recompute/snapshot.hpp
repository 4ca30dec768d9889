#pragma once

#include <map>
#include <utility>
#include <vector>

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

namespace fulmen::detail {

/// Tensors and generators, with the values that they had at some time.
class Snapshot {
 public:
  void add(const at::Tensor& tensor) { tensors_.emplace_back(tensor.variable_data(), tensor.variable_data().clone()); }
  void add(const at::Generator& generator);

  /// The same ones, with their present values.
  [[nodiscard]] Snapshot retaken() const;

  /// Where tensors overlap, the value that was added first wins.
  void restore() const;

  /// Drops the tensors that nobody else has any more, whose memory may have been borrowed from the stack.
  void forget_temporaries();

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> tensors_;
  std::map<const void*, std::pair<at::Generator, at::Tensor>> generators_;
};

}  // namespace fulmen::detail

#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

namespace fulmen::detail {

/// Tensors and generators, with the values that they had at some time.
class Snapshot {
 public:
  void add(const at::Tensor& tensor) { tensors_.emplace_back(tensor.variable_data(), tensor.variable_data().clone()); }
  void add(const at::Generator& generator) {
    const std::scoped_lock lock{at::Generator{generator}.mutex()};
    generators_.try_emplace(generator.unsafeGetGeneratorImpl(), generator, generator.get_state());
  }

  /// The same tensors and generators, with their present values.
  [[nodiscard]] Snapshot retaken() const {
    Snapshot now;
    for (const auto& [tensor, value] : tensors_) now.add(tensor);
    for (const auto& [address, saved] : generators_) now.add(saved.first);
    return now;
  }

  /// Where tensors overlap, the value that was added first wins.
  void restore() const {
    for (std::size_t i = tensors_.size(); i > 0; --i) tensors_[i - 1].first.copy_(tensors_[i - 1].second);
    for (const auto& [address, saved] : generators_) {
      at::Generator generator = saved.first;
      const std::scoped_lock lock{generator.mutex()};
      generator.set_state(saved.second);
    }
  }

  /// Drops the tensors that nobody else has any more, whose memory may have been borrowed from the stack.
  void forget_temporaries() {
    std::map<const void*, std::size_t> own_uses;
    for (const auto& [tensor, value] : tensors_) ++own_uses[tensor.storage().unsafeGetStorageImpl()];
    std::vector<std::pair<at::Tensor, at::Tensor>> kept;
    std::ranges::copy_if(tensors_, std::back_inserter(kept), [&](const auto& each) {
      return each.first.storage().use_count() > own_uses[each.first.storage().unsafeGetStorageImpl()];
    });
    tensors_ = std::move(kept);
  }

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> tensors_;
  std::map<const void*, std::pair<at::Generator, at::Tensor>> generators_;
};

}  // namespace fulmen::detail

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <mutex>

#include <fulmen/tensor/recompute/snapshot.hpp>

namespace fulmen::detail {

void Snapshot::add(const at::Generator& generator) {
  const std::scoped_lock lock{at::Generator{generator}.mutex()};
  generators_.try_emplace(generator.unsafeGetGeneratorImpl(), generator, generator.get_state());
}

Snapshot Snapshot::retaken() const {
  Snapshot now;
  for (const auto& [tensor, value] : tensors_) now.add(tensor);
  for (const auto& [address, saved] : generators_) now.add(saved.first);
  return now;
}

void Snapshot::restore() const {
  for (std::size_t i = tensors_.size(); i > 0; --i) tensors_[i - 1].first.copy_(tensors_[i - 1].second);
  for (const auto& [address, saved] : generators_) {
    at::Generator generator = saved.first;
    const std::scoped_lock lock{generator.mutex()};
    generator.set_state(saved.second);
  }
}

void Snapshot::forget_temporaries() {
  std::map<const void*, std::size_t> own_uses;
  for (const auto& [tensor, value] : tensors_) ++own_uses[tensor.storage().unsafeGetStorageImpl()];
  std::vector<std::pair<at::Tensor, at::Tensor>> kept;
  std::ranges::copy_if(tensors_, std::back_inserter(kept), [&](const auto& each) {
    return each.first.storage().use_count() > own_uses[each.first.storage().unsafeGetStorageImpl()];
  });
  tensors_ = std::move(kept);
}

}  // namespace fulmen::detail

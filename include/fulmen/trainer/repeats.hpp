#pragma once

// A resumed run repeats what comes before the first batch. That must not set it apart from an unbroken one.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <fulmen/optim/access.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/tensor/model_snapshot.hpp>
#include <fulmen/tensor/tensors.hpp>
#include <fulmen/trainer/party_states.hpp>

namespace fulmen::detail {

/// While it lasts, a hook may give one of LibTorch's optimizers parameters that the checkpoint has given it already.
class RepeatedAdditions {
 public:
  /// LibTorch refuses a parameter that has a state, so those of the added groups are held back.
  RepeatedAdditions(torch::optim::Optimizer& optimizer, std::size_t configured_groups) : optimizer_{&optimizer} {
    for (const auto& group : optimizer.param_groups()) {
      sizes_.push_back(group.params().size());
      for (const at::Tensor& parameter : group.params()) {
        known_.insert(parameter.unsafeGetTensorImpl());
        const auto state = optimizer.state().find(parameter.unsafeGetTensorImpl());
        if (sizes_.size() <= configured_groups || state == optimizer.state().end()) continue;
        held_.emplace_back(state->first, std::move(state->second));
        optimizer.state().erase(state);
      }
    }
  }
  RepeatedAdditions(const RepeatedAdditions&) = delete;
  RepeatedAdditions& operator=(const RepeatedAdditions&) = delete;

  ~RepeatedAdditions() {
    for (auto& [key, state] : held_) optimizer_->state()[key] = std::move(state);
    const auto is_known = [&](const at::Tensor& parameter) { return known_.contains(parameter.unsafeGetTensorImpl()); };
    std::vector<torch::optim::OptimizerParamGroup> groups;
    for (auto& group : optimizer_->param_groups()) {
      std::vector<at::Tensor>& all = group.params();
      const bool is_new = groups.size() >= sizes_.size();
      const auto first_new =
          all.begin() + static_cast<std::ptrdiff_t>(is_new ? 0 : std::min(sizes_[groups.size()], all.size()));
      all.erase(std::remove_if(first_new, all.end(), is_known), all.end());
      if (!is_new || !all.empty()) groups.push_back(group);
    }
    if (groups.size() < optimizer_->param_groups().size()) optimizer_->param_groups().swap(groups);
  }

 private:
  torch::optim::Optimizer* optimizer_;
  std::vector<std::size_t> sizes_;
  std::unordered_set<const void*> known_;
  std::vector<std::pair<void*, std::unique_ptr<torch::optim::OptimizerParamState>>> held_;
};

/// Tells everyone but the callbacks that write checkpoints of a start. A resumed run has had one already, so there the
/// weights and states stay as the checkpoint gave them.
template <class Hook, class Parts>
void notify_of_start(Parts& parts) {
  if constexpr (anyone_has_v<Hook, Parts>) {
    std::optional<ModelSnapshot> weights;
    KeptStates<Hook> states;
    if (parts.state.position.is_resumed() && parts.run.total_batches() > 0) {
      weights.emplace(parts.module, ModelSnapshot::little_memory);
      states.keep(parts);
    }

    std::list<RepeatedAdditions> additions;
    parts.optimizers.for_each([&]<class O>([[maybe_unused]] O& optimizer, [[maybe_unused]] std::int64_t index) {
      if constexpr (TorchOptimizer<O>) {
        if (parts.state.position.is_resumed())
          additions.emplace_back(optimizer, parts.configured.at(static_cast<std::size_t>(index)).sizes.size());
      }
    });
    notify_before_checkpoints<Hook>(parts);
    if (!weights) return;
    weights->restore_values();
    states.put_back(parts);
  }
}

}  // namespace fulmen::detail

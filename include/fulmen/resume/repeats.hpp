#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include <torch/optim/optimizer.h>

#include <fulmen/optim/access.hpp>
#include <fulmen/protocol/dispatch.hpp>
#include <fulmen/resume/party_states.hpp>
#include <fulmen/tensor/model_snapshot.hpp>

// A resumed run calls `on_fit_start` and `on_train_start` again. That must not set it apart from an unbroken run.

namespace fulmen::detail {

/// While it lasts, a hook may give one of LibTorch's optimizers parameters that the checkpoint has given it already.
class RepeatedAdditions {
 public:
  /// LibTorch refuses a parameter that has a state, so those of the added groups are held back.
  RepeatedAdditions(torch::optim::Optimizer& optimizer, std::size_t configured_groups);
  RepeatedAdditions(const RepeatedAdditions&) = delete;
  RepeatedAdditions& operator=(const RepeatedAdditions&) = delete;

  ~RepeatedAdditions();

 private:
  torch::optim::Optimizer* optimizer_;
  std::vector<std::size_t> sizes_;
  std::unordered_set<const void*> known_;
  std::vector<std::pair<void*, std::unique_ptr<torch::optim::OptimizerParamState>>> held_;
};

/// Calls a start hook on everyone but the callbacks that write checkpoints. In a resumed run the hook has had its
/// effect already, so the weights and states are put back as the checkpoint gave them.
template <class Hook, class Parts>
void notify_of_start(Parts& parts) {
  if constexpr (anyone_has_v<Hook, Parts>) {
    std::optional<ModelSnapshot> weights;
    KeptStates<Hook> states;
    if (parts.state.position.is_resumed() && parts.run.total_batches() > 0) {
      weights.emplace(parts.module, ModelSnapshot::little_memory);
      states.keep(parts);
    }

    [[maybe_unused]] std::array<std::optional<RepeatedAdditions>, Parts::Optimizers::size> additions;
    parts.optimizers.for_each([&]<class O>([[maybe_unused]] O& optimizer, [[maybe_unused]] std::int64_t index) {
      if constexpr (TorchOptimizer<O>) {
        if (parts.state.position.is_resumed())
          additions.at(static_cast<std::size_t>(index))
              .emplace(optimizer, parts.configured.at(static_cast<std::size_t>(index)).sizes.size());
      }
    });
    notify_before_checkpoints<Hook>(parts);
    if (!weights) return;
    weights->restore_values();
    states.put_back(parts);
  }
}

}  // namespace fulmen::detail

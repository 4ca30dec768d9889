#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/detail/state_fields.hpp>
#include <fulmen/optim/detail/state_layout.hpp>
#include <fulmen/optim/detail/torch_kinds.hpp>

// LibTorch's own serialization loses the groups' options on load, so its optimizers are read field by field.

namespace fulmen::detail {

/// Calls `visitor` with the kind of LibTorch optimizer that this is, and says whether it is one. Only the base class
/// needs a look at run time, and the code of every kind.
template <class O, class Visitor>
bool visit_torch_kind(const O& optimizer, const Visitor& visitor) {
  const auto attempt = [&]<class Kind>(Kind kind) {
    using Concrete = Kind::Optimizer;
    if constexpr (std::derived_from<O, Concrete> || std::derived_from<Concrete, O>) {
      if (dynamic_cast<const Concrete*>(&optimizer) == nullptr) return false;
      visitor(kind);
      return true;
    } else {
      return false;
    }
  };
  return attempt(TorchSgd{}) || attempt(TorchAdam{}) || attempt(TorchAdamW{}) || attempt(TorchRmsProp{}) ||
         attempt(TorchAdagrad{}) || attempt(TorchLbfgs{});
}

template <class Kind>
State torch_state_dict(Kind /*kind*/, const torch::optim::Optimizer& optimizer) {
  using Options = Kind::Options;
  using Slot = Kind::Slot;
  OptimizerStateBuilder builder;
  for (const auto& group : optimizer.param_groups()) {
    const auto& options = static_cast<const Options&>(group.options());
    const std::int64_t elements = element_count(group.params());
    for (const at::Tensor& parameter : group.params()) {
      FieldWriter entry;
      if (const auto slot = optimizer.state().find(parameter.unsafeGetTensorImpl()); slot != optimizer.state().end()) {
        Kind::slot_fields(static_cast<const Slot&>(*slot->second), options, elements, entry);
      }
      builder.add_parameter(std::move(entry.state));
    }
    FieldWriter fields;
    Kind::option_fields(options, fields);
    builder.close_group(std::move(fields.state));
  }
  return std::move(builder).finish(Kind::name);
}

template <class Kind>
void torch_load_state_dict(Kind /*kind*/, torch::optim::Optimizer& optimizer, const State& state) {
  using Options = Kind::Options;
  auto& groups = optimizer.param_groups();
  const std::vector<SavedGroup> saved = matching_saved_groups(state, Kind::name, groups);
  std::vector<Options> options;
  std::remove_reference_t<decltype(optimizer.state())> slots;
  for (std::size_t g = 0; g < groups.size(); ++g) {
    if (const State* maximize = saved[g].options->find("maximize"); maximize != nullptr && maximize->as<bool>()) {
      throw StateError{fmt::format("[{}] the state has maximize set, which torch::optim lacks.", Kind::name)};
    }
    options.push_back(static_cast<const Options&>(groups[g].options()));
    Kind::option_fields(options[g], FieldReader{Kind::name, saved[g].options});
    const std::int64_t elements = element_count(groups[g].params());
    for (std::size_t i = 0; i < saved[g].entries.size(); ++i) {
      const at::Tensor& parameter = groups[g].params()[i];
      if (const State* entry = saved[g].entries[i]) {
        auto slot = std::make_unique<typename Kind::Slot>();
        Kind::slot_fields(*slot, options[g], elements, FieldReader{Kind::name, entry, parameter});
        slots[parameter.unsafeGetTensorImpl()] = std::move(slot);
      } else if constexpr (requires { Kind::needs_every_slot; }) {
        throw StateError{fmt::format("[{}] the state lacks parameter {} of group {}.", Kind::name, i, g)};
      }
    }
  }
  for (std::size_t g = 0; g < groups.size(); ++g) static_cast<Options&>(groups[g].options()) = options[g];
  optimizer.state() = std::move(slots);
}

}  // namespace fulmen::detail

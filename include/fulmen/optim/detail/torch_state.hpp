#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/detail/state_layout.hpp>

// LibTorch's own serialization loses the groups' options on load, so its optimizers are read field by field. A kind,
// such as `TorchSgd`, lists what one of them keeps, under the names that PyTorch gives it.

namespace fulmen::detail {

struct TorchSgd {
  using Optimizer = torch::optim::SGD;
  using Options = torch::optim::SGDOptions;
  using Slot = torch::optim::SGDParamState;
  static constexpr std::string_view name = "SGD";

  static void option_fields(auto& options, auto&& field) {
    field("lr", options.lr());
    field("momentum", options.momentum());
    field("dampening", options.dampening());
    field("weight_decay", options.weight_decay());
    field("nesterov", options.nesterov());
  }
  static void slot_fields(auto& slot, const Options& /*options*/, std::int64_t /*elements*/, auto&& field) {
    field.buffer("momentum_buffer", slot.momentum_buffer());
  }
};

struct TorchAdamFields {
  static void option_fields(auto& options, auto&& field) {
    field("lr", options.lr());
    field("betas", options.betas());
    field("eps", options.eps());
    field("weight_decay", options.weight_decay());
    field("amsgrad", options.amsgrad());
  }
  static void slot_fields(auto& slot, const auto& options, std::int64_t /*elements*/, auto&& field) {
    field("step", slot.step());
    field.buffer("exp_avg", slot.exp_avg());
    field.buffer("exp_avg_sq", slot.exp_avg_sq());
    field.buffer("max_exp_avg_sq", slot.max_exp_avg_sq(), options.amsgrad());
  }
};

struct TorchAdam : TorchAdamFields {
  using Optimizer = torch::optim::Adam;
  using Options = torch::optim::AdamOptions;
  using Slot = torch::optim::AdamParamState;
  static constexpr std::string_view name = "Adam";
};

struct TorchAdamW : TorchAdamFields {
  using Optimizer = torch::optim::AdamW;
  using Options = torch::optim::AdamWOptions;
  using Slot = torch::optim::AdamWParamState;
  static constexpr std::string_view name = "AdamW";
};

struct TorchRmsProp {
  using Optimizer = torch::optim::RMSprop;
  using Options = torch::optim::RMSpropOptions;
  using Slot = torch::optim::RMSpropParamState;
  static constexpr std::string_view name = "RMSprop";

  static void option_fields(auto& options, auto&& field) {
    field("lr", options.lr());
    field("alpha", options.alpha());
    field("eps", options.eps());
    field("weight_decay", options.weight_decay());
    field("momentum", options.momentum());
    field("centered", options.centered());
  }
  static void slot_fields(auto& slot, const Options& options, std::int64_t /*elements*/, auto&& field) {
    field("step", slot.step());
    field.buffer("square_avg", slot.square_avg());
    field.buffer("momentum_buffer", slot.momentum_buffer(), options.momentum() > 0);
    field.buffer("grad_avg", slot.grad_avg(), options.centered());
  }
};

struct TorchAdagrad {
  using Optimizer = torch::optim::Adagrad;
  using Options = torch::optim::AdagradOptions;
  using Slot = torch::optim::AdagradParamState;
  static constexpr std::string_view name = "Adagrad";
  static constexpr bool needs_every_slot = true;  // It makes them in its constructor and never again.

  static void option_fields(auto& options, auto&& field) {
    field("lr", options.lr());
    field("lr_decay", options.lr_decay());
    field("weight_decay", options.weight_decay());
    field("initial_accumulator_value", options.initial_accumulator_value());
    field("eps", options.eps());
  }
  static void slot_fields(auto& slot, const Options& /*options*/, std::int64_t /*elements*/, auto&& field) {
    field("step", slot.step());
    field.buffer("sum", slot.sum());
  }
};

struct TorchLbfgs {
  using Optimizer = torch::optim::LBFGS;
  using Options = torch::optim::LBFGSOptions;
  using Slot = torch::optim::LBFGSParamState;
  static constexpr std::string_view name = "LBFGS";

  static void option_fields(auto& options, auto&& field) {
    field("lr", options.lr());
    field("max_iter", options.max_iter());
    field("max_eval", options.max_eval());
    field("tolerance_grad", options.tolerance_grad());
    field("tolerance_change", options.tolerance_change());
    field("history_size", options.history_size());
    field("line_search_fn", options.line_search_fn());
  }
  // The first parameter's slot holds vectors over the `elements` of all parameters. `al` is scratch space.
  static void slot_fields(auto& slot, const Options& /*options*/, std::int64_t elements, auto&& field) {
    field("func_evals", slot.func_evals());
    field("n_iter", slot.n_iter());
    field("t", slot.t());
    field("prev_loss", slot.prev_loss());
    field.shaped("d", slot.d(), elements);
    field.shaped("H_diag", slot.H_diag(), {});
    field.shaped("prev_flat_grad", slot.prev_flat_grad(), elements);
    field.shaped("old_dirs", slot.old_dirs(), elements);
    field.shaped("old_stps", slot.old_stps(), elements);
    field.shaped("ro", slot.ro(), {});
  }
};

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

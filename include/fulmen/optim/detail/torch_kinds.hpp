#pragma once

#include <cstdint>
#include <string_view>

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

// What each of LibTorch's optimizers keeps, under the names that PyTorch gives it.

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

}  // namespace fulmen::detail

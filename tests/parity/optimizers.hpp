#pragma once

// Optimizers chosen at run time, so that one model type serves all cases.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <torch/optim.h>

#include <fulmen/optim.hpp>

#include "fields.hpp"

namespace parity {

using AnyOptimizer = std::unique_ptr<torch::optim::Optimizer>;
using Parameters = std::vector<torch::Tensor>;

/// One of fulmen's optimizers behind LibTorch's base class, whose options carry only what schedules change.
template <class Own>
class Boxed : public torch::optim::Optimizer {
 public:
  Boxed(const Parameters& parameters, const Own::Options& options)
      : Optimizer{parameters, std::make_unique<torch::optim::SGDOptions>(options.lr)}, own_{parameters, options} {
    if (momentum() != nullptr) rates().momentum(*momentum());
  }

  torch::Tensor step(LossClosure closure) override {
    own_.param_groups()[0].options.lr = rates().lr();
    if constexpr (fulmen::detail::always_needs_closure_v<Own>) {
      return own_.step(closure);
    } else {
      *momentum() = rates().momentum();
      torch::Tensor loss = closure();
      own_.step();
      return loss;
    }
  }

 private:
  torch::optim::SGDOptions& rates() { return static_cast<torch::optim::SGDOptions&>(param_groups()[0].options()); }
  double* momentum() { return fulmen::detail::group_momentum(own_.param_groups()[0]); }

  Own own_;
};

inline AnyOptimizer make_sgd(Fields& arguments, const Parameters& parameters) {
  fulmen::optim::SGDOptions options;
  arguments.read("dampening", options.dampening);
  arguments.read("lr", options.lr);
  arguments.read("maximize", options.maximize);
  arguments.read("momentum", options.momentum);
  arguments.read("nesterov", options.nesterov);
  arguments.read("weight_decay", options.weight_decay);
  return std::make_unique<Boxed<fulmen::optim::SGD>>(parameters, options);
}

template <class Adam>
AnyOptimizer make_adam(Fields& arguments, const Parameters& parameters, typename Adam::Options options = {}) {
  arguments.read("amsgrad", options.amsgrad);
  arguments.read("betas", options.betas);
  arguments.read("eps", options.eps);
  arguments.read("lr", options.lr);
  arguments.read("maximize", options.maximize);
  arguments.read("weight_decay", options.weight_decay);
  return std::make_unique<Boxed<Adam>>(parameters, options);
}

inline AnyOptimizer make_lbfgs(Fields& arguments, const Parameters& parameters) {
  fulmen::optim::LBFGSOptions options;
  arguments.read("history_size", options.history_size);
  arguments.read("line_search_fn", options.line_search_fn, {{"strong_wolfe", fulmen::optim::LineSearch::strong_wolfe}});
  arguments.read("lr", options.lr);
  arguments.read("max_eval", options.max_eval);
  arguments.read("max_iter", options.max_iter);
  arguments.read("maximize", options.maximize);
  arguments.read("tolerance_change", options.tolerance_change);
  arguments.read("tolerance_grad", options.tolerance_grad);
  return std::make_unique<Boxed<fulmen::optim::LBFGS>>(parameters, options);
}

inline AnyOptimizer make_rmsprop(Fields& arguments, const Parameters& parameters) {
  torch::optim::RMSpropOptions options;
  arguments.read("alpha", options.alpha());
  arguments.read("centered", options.centered());
  arguments.read("eps", options.eps());
  arguments.read("lr", options.lr());
  arguments.read("momentum", options.momentum());
  arguments.read("weight_decay", options.weight_decay());
  return std::make_unique<torch::optim::RMSprop>(parameters, options);
}

inline AnyOptimizer make_adagrad(Fields& arguments, const Parameters& parameters) {
  torch::optim::AdagradOptions options;
  arguments.read("eps", options.eps());
  arguments.read("initial_accumulator_value", options.initial_accumulator_value());
  arguments.read("lr", options.lr());
  arguments.read("lr_decay", options.lr_decay());
  arguments.read("weight_decay", options.weight_decay());
  return std::make_unique<torch::optim::Adagrad>(parameters, options);
}

/// The optimizer that a case's `optimizer` describes.
inline AnyOptimizer make_optimizer(const Json& description, const Parameters& parameters) {
  Fields arguments{"optimizer", description};
  const auto type = arguments.require<std::string>("type");
  AnyOptimizer optimizer = [&] {
    if (type == "SGD") return make_sgd(arguments, parameters);
    if (type == "Adam" && arguments.take<bool>("decoupled_weight_decay").value_or(false)) {
      return make_adam<fulmen::optim::AdamW>(arguments, parameters, {.weight_decay = 0});
    }
    if (type == "Adam") return make_adam<fulmen::optim::Adam>(arguments, parameters);
    if (type == "AdamW") return make_adam<fulmen::optim::AdamW>(arguments, parameters);
    if (type == "LBFGS") return make_lbfgs(arguments, parameters);
    if (type == "RMSprop") return make_rmsprop(arguments, parameters);
    if (type == "Adagrad") return make_adagrad(arguments, parameters);
    arguments.refuse("has the unknown type " + type);
  }();
  arguments.ignore({"foreach", "fused"});  // they choose PyTorch's kernels
  for (const char* key : {"capturable", "differentiable", "maximize"}) arguments.allow_only(key, false);
  arguments.finish();
  return optimizer;
}

}  // namespace parity

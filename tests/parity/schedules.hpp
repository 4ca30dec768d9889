#pragma once

// Schedules chosen at run time. Only a plateau needs a type of its own, since the loop advances it elsewhere.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include <fulmen/optim.hpp>

#include "fields.hpp"

namespace parity {

namespace optim = fulmen::optim;

/// Any schedule that goes by the step.
class AnySchedule {
 public:
  template <optim::Schedule Schedule>
  static AnySchedule of(Schedule schedule) {
    AnySchedule any;
    any.update_ = [own = std::move(schedule)](std::int64_t step, Groups groups) mutable { own.update(step, groups); };
    return any;
  }

  void update(std::int64_t step, std::span<optim::GroupRates> groups) const {
    if (update_) update_(step, groups);
  }

 private:
  using Groups = std::span<optim::GroupRates>;
  std::function<void(std::int64_t, Groups)> update_;
};

inline optim::OneCycleLR make_one_cycle(Fields& arguments) {
  using enum optim::AnnealStrategy;
  optim::OneCycleLROptions options;
  arguments.read("anneal_strategy", options.anneal_strategy, {{"cos", cos}, {"linear", linear}});
  arguments.read("base_momentum", options.base_momentum);
  arguments.read("cycle_momentum", options.cycle_momentum);
  arguments.read("div_factor", options.div_factor);
  arguments.read("epochs", options.epochs);
  arguments.read("final_div_factor", options.final_div_factor);
  arguments.read("max_lr", options.max_lr);
  arguments.read("max_momentum", options.max_momentum);
  arguments.read("pct_start", options.pct_start);
  arguments.read("steps_per_epoch", options.steps_per_epoch);
  arguments.read("three_phase", options.three_phase);
  arguments.read("total_steps", options.total_steps);
  return optim::OneCycleLR{options};
}

/// Those of PyTorch's schedulers that a port would write as a callable.
inline AnySchedule make_lambda(const std::string& type, Fields& arguments) {
  const double length = arguments.take<double>("total_iters").value_or(5);
  if (type == "ConstantLR") {
    const double factor = arguments.take<double>("factor").value_or(1.0 / 3);
    return AnySchedule::of(optim::LambdaLR{[=](double step) { return step < length ? factor : 1; }});
  }
  if (type == "PolynomialLR") {
    const double power = arguments.take<double>("power").value_or(1);
    return AnySchedule::of(
        optim::LambdaLR{[=](double step) { return std::pow(1 - (std::min(step, length) / length), power); }});
  }
  arguments.refuse("has the unknown type " + type);
}

inline AnySchedule make_by_type(const std::string& type, Fields& arguments) {
  if (type == "StepLR") {
    optim::StepLROptions options;
    arguments.read("gamma", options.gamma);
    arguments.read("step_size", options.step_size);
    return AnySchedule::of(optim::StepLR{options});
  }
  if (type == "MultiStepLR") {
    optim::MultiStepLROptions options;
    arguments.read("gamma", options.gamma);
    arguments.read("milestones", options.milestones);
    return AnySchedule::of(optim::MultiStepLR{options});
  }
  if (type == "ExponentialLR") {
    return AnySchedule::of(optim::ExponentialLR{{.gamma = arguments.require<double>("gamma")}});
  }
  if (type == "LinearLR") {
    optim::LinearLROptions options;
    arguments.read("end_factor", options.end_factor);
    arguments.read("start_factor", options.start_factor);
    arguments.read("total_iters", options.total_iters);
    return AnySchedule::of(optim::LinearLR{options});
  }
  if (type == "CosineAnnealingLR") {
    optim::CosineAnnealingLROptions options;
    arguments.read("eta_min", options.eta_min);
    arguments.read("T_max", options.t_max);
    return AnySchedule::of(optim::CosineAnnealingLR{options});
  }
  if (type == "OneCycleLR") return AnySchedule::of(make_one_cycle(arguments));
  return make_lambda(type, arguments);
}

/// The schedule that a case's `scheduler` describes. Null gives one that changes nothing.
inline AnySchedule make_schedule(const Json& description) {
  if (description.is_null()) return {};
  Fields arguments{"scheduler", description};
  AnySchedule schedule = make_by_type(arguments.require<std::string>("type"), arguments);
  arguments.allow_only("last_epoch", -1);
  arguments.finish();
  return schedule;
}

inline bool is_plateau(const Json& description) {
  return description.is_object() && description.value("type", Json{}) == "ReduceLROnPlateau";
}

inline optim::ReduceLROnPlateau make_plateau(const Json& description) {
  using optim::ThresholdMode;
  Fields arguments{"scheduler", description};
  optim::ReduceLROnPlateauOptions options;
  arguments.ignore({"type"});
  arguments.read("cooldown", options.cooldown);
  arguments.read("eps", options.eps);
  arguments.read("factor", options.factor);
  arguments.read("min_lr", options.min_lr);
  arguments.read("mode", options.mode, {{"min", fulmen::Mode::min}, {"max", fulmen::Mode::max}});
  arguments.read("patience", options.patience);
  arguments.read("threshold", options.threshold);
  arguments.read("threshold_mode", options.threshold_mode, {{"rel", ThresholdMode::rel}, {"abs", ThresholdMode::abs}});
  arguments.finish();
  return optim::ReduceLROnPlateau{options};
}

}  // namespace parity

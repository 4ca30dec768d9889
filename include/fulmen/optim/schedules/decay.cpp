#include <algorithm>
#include <cmath>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/optim/schedules/decay.hpp>

namespace fulmen::detail {

namespace {

void scale_rates(std::span<optim::GroupRates> groups, double factor) {
  for (optim::GroupRates& group : groups) group.lr *= factor;
}

}  // namespace

}  // namespace fulmen::detail

namespace fulmen::optim {

StepLR::StepLR(StepLROptions options) : options_{options} {
  const detail::OptionChecks check{"StepLR"};
  check.not_negative("gamma", options.gamma);
  check.at_least("step_size", options.step_size, 1);
}

void StepLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  if (step > 0 && step % options_.step_size == 0) detail::scale_rates(groups, options_.gamma);
}

MultiStepLR::MultiStepLR(MultiStepLROptions options) : options_{std::move(options)} {
  const detail::OptionChecks check{"MultiStepLR"};
  check.not_negative("gamma", options_.gamma);
  for (const std::int64_t milestone : options_.milestones) check.at_least("milestones", milestone, 0);
}

void MultiStepLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  const auto decays = static_cast<double>(std::ranges::count(options_.milestones, step));
  detail::scale_rates(groups, std::pow(options_.gamma, decays));
}

ExponentialLR::ExponentialLR(ExponentialLROptions options) : gamma_{options.gamma} {
  detail::OptionChecks{"ExponentialLR"}.positive("gamma", gamma_);
}

void ExponentialLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  if (step > 0) detail::scale_rates(groups, gamma_);
}

LinearLR::LinearLR(LinearLROptions options) : options_{options} {
  const detail::OptionChecks check{"LinearLR"};
  check.fraction("end_factor", options.end_factor);
  check.require(options.start_factor > 0 && options.start_factor <= 1, "start_factor", "above 0 and at most 1",
                options.start_factor);
  check.at_least("total_iters", options.total_iters, 1);
}

void LinearLR::update(std::int64_t step, std::span<GroupRates> groups) const {
  if (step > options_.total_iters) return;
  detail::scale_rates(groups, step == 0 ? factor(0) : factor(step) / factor(step - 1));
}

double LinearLR::factor(std::int64_t step) const {
  return std::lerp(options_.start_factor, options_.end_factor, detail::step_fraction(step, options_.total_iters));
}

}  // namespace fulmen::optim

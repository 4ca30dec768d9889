#include <cmath>
#include <cstddef>
#include <utility>

#include <ATen/ops/cat.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/detail/state_fields.hpp>
#include <fulmen/optim/detail/state_layout.hpp>
#include <fulmen/optim/lbfgs.hpp>
#include <fulmen/tensor/gradients.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::optim {

LBFGS::LBFGS(const std::vector<at::Tensor>& parameters, Options options) {
  validate(options);
  if (parameters.empty()) detail::misconfigured("[LBFGS] got an empty list of parameters. Pass parameters().");
  for (const at::Tensor& parameter : parameters) {
    if (parameter.defined() && parameter.is_leaf() && parameter.is_floating_point()) continue;
    detail::misconfigured("[LBFGS] a parameter is undefined, computed from others or not real. Pass floating leaves.");
  }
  groups_.push_back({detail::distinct(parameters), options});
}

void LBFGS::zero_grad() { detail::drop_gradients(parameters()); }

State LBFGS::state_dict() const {
  detail::FieldWriter entry;
  if (memory_.iterations > 0) detail::LbfgsMemory::fields(memory_, detail::element_count(parameters()), entry);
  detail::OptimizerStateBuilder builder;
  builder.add_parameter(std::move(entry.state));
  for (std::size_t i = 1; i < parameters().size(); ++i) builder.add_parameter({});
  const bool searches = options().line_search_fn == LineSearch::strong_wolfe;
  builder.close_group({{"lr", options().lr},
                       {"max_iter", std::int64_t{options().max_iter}},
                       {"max_eval", max_eval()},
                       {"tolerance_grad", options().tolerance_grad},
                       {"tolerance_change", options().tolerance_change},
                       {"history_size", std::int64_t{options().history_size}},
                       {"line_search_fn", searches ? State("strong_wolfe") : State()},
                       {"maximize", options().maximize}});
  return std::move(builder).finish("LBFGS");
}

void LBFGS::load_state_dict(const State& state) {
  const detail::SavedGroup saved = detail::matching_saved_groups(state, "LBFGS", groups_).front();
  const Options loaded = read_options(*saved.options);
  detail::LbfgsMemory memory;
  if (const State* entry = saved.entries.front(); entry != nullptr && entry->contains("d")) {
    detail::LbfgsMemory::fields(memory, detail::element_count(parameters()),
                                detail::FieldReader{"LBFGS", entry, parameters().front()});
  }
  if (!memory.is_whole()) throw StateError{"[LBFGS] the history in the state is incomplete."};
  groups_.front().options = loaded;
  memory_ = std::move(memory);
}

void LBFGS::validate(const Options& options) {
  const detail::OptionChecks check{"LBFGS"};
  check.at_least("history_size", options.history_size, 1);
  check.not_negative("lr", options.lr);
  check.at_least("max_eval", options.max_eval, 1);
  check.at_least("max_iter", options.max_iter, 1);
  check.not_negative("tolerance_change", options.tolerance_change);
  check.not_negative("tolerance_grad", options.tolerance_grad);
}

LBFGS::Options LBFGS::read_options(const State& saved) {
  const State* maximize = saved.find("maximize");
  return {.history_size = saved.at("history_size").as<std::int64_t>(),
          .line_search_fn = saved.at("line_search_fn").is_none() ? LineSearch::none : LineSearch::strong_wolfe,
          .lr = saved.at("lr").as<double>(),
          .max_eval = saved.at("max_eval").as<std::optional<std::int64_t>>(),
          .max_iter = detail::saved_count(saved, "max_iter"),
          .maximize = maximize != nullptr && maximize->as<bool>(),
          .tolerance_change = saved.at("tolerance_change").as<double>(),
          .tolerance_grad = saved.at("tolerance_grad").as<double>()};
}

double LBFGS::slope(const at::Tensor& gradient) const { return gradient.dot(memory_.direction).item<double>(); }

bool LBFGS::is_stationary(const detail::LinePoint& here) const {
  return largest(here.gradient) <= options().tolerance_grad;
}

bool LBFGS::has_settled(const detail::LinePoint& here) const {
  return largest(memory_.direction.mul(memory_.length)) <= options().tolerance_change ||
         std::abs(here.loss - memory_.loss) < options().tolerance_change;
}

detail::LinePoint LBFGS::measure(const at::Tensor& loss) {
  ++memory_.evaluations;
  std::vector<at::Tensor> parts;
  for (const at::Tensor& parameter : parameters()) {
    const at::Tensor& gradient = parameter.grad();
    parts.push_back(gradient.defined() ? gradient.to_dense().flatten() : parameter.new_zeros({parameter.numel()}));
  }
  const double sign = options().maximize ? -1 : 1;
  return {.loss = sign * loss.item<double>(), .gradient = at::cat(parts).mul_(sign)};
}

bool LBFGS::plan_move(const detail::LinePoint& here) {
  memory_.choose_direction(here.loss, here.gradient, options().history_size);
  memory_.length = options().lr;
  if (memory_.iterations == 1) {  // nothing is known of the curvature yet
    memory_.length = here.gradient.abs().sum().reciprocal().clamp_max(1).mul(options().lr).item<double>();
  }
  return !(slope(here.gradient) > -options().tolerance_change);
}

void LBFGS::move(double length) {
  std::int64_t offset = 0;
  for (const at::Tensor& parameter : parameters()) {
    parameter.add_(memory_.direction.narrow(0, offset, parameter.numel()).view(parameter.sizes()), length);
    offset += parameter.numel();
  }
}

}  // namespace fulmen::optim

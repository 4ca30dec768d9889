#include <cstddef>
#include <utility>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/optim/detail/lbfgs_step.hpp>
#include <fulmen/optim/detail/state_layout.hpp>
#include <fulmen/optim/lbfgs.hpp>
#include <fulmen/tensor/gradients.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::optim {

namespace {

void check_lbfgs_options(const LBFGSOptions& options) {
  const detail::OptionChecks check{"LBFGS"};
  check.at_least("history_size", options.history_size, 1);
  check.not_negative("lr", options.lr);
  check.at_least("max_eval", options.max_eval, 1);
  check.at_least("max_iter", options.max_iter, 1);
  check.not_negative("tolerance_change", options.tolerance_change);
  check.not_negative("tolerance_grad", options.tolerance_grad);
}

LBFGSOptions saved_lbfgs_options(const State& saved) {
  return {.history_size = saved.at("history_size").as<std::int64_t>(),
          .line_search_fn = saved.at("line_search_fn").is_none() ? LineSearch::none : LineSearch::strong_wolfe,
          .lr = saved.at("lr").as<double>(),
          .max_eval = saved.at("max_eval").as<std::optional<std::int64_t>>(),
          .max_iter = detail::saved_count(saved, "max_iter"),
          .maximize = detail::saved_or(saved, "maximize", false),
          .tolerance_change = saved.at("tolerance_change").as<double>(),
          .tolerance_grad = saved.at("tolerance_grad").as<double>()};
}

/// Lists the memory's members under PyTorch's names.
void lbfgs_fields(auto& memory, std::int64_t elements, auto&& field) {
  field("func_evals", memory.evaluations);
  field("n_iter", memory.iterations);
  field("t", memory.length);
  field("prev_loss", memory.loss);
  field.shaped("d", memory.direction, elements);
  field.shaped("H_diag", memory.scale, {});
  field.shaped("prev_flat_grad", memory.gradient, elements);
  field.shaped("old_dirs", memory.gradient_changes, elements);
  field.shaped("old_stps", memory.moves, elements);
  field.shaped("ro", memory.inverse_curvatures, {});
}

bool is_complete(const detail::LbfgsMemory& memory) {
  return memory.moves.size() == memory.gradient_changes.size() &&
         memory.moves.size() == memory.inverse_curvatures.size() &&
         (memory.iterations == 0 ||
          (memory.direction.defined() && memory.gradient.defined() && memory.scale.defined()));
}

}  // namespace

LBFGS::LBFGS(const std::vector<at::Tensor>& parameters, Options options) {
  check_lbfgs_options(options);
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
  if (memory_.iterations > 0) lbfgs_fields(memory_, detail::element_count(parameters()), entry);
  detail::OptimizerStateBuilder builder;
  builder.add_parameter(std::move(entry.state));
  for (std::size_t i = 1; i < parameters().size(); ++i) builder.add_parameter({});
  const bool searches = options().line_search_fn == LineSearch::strong_wolfe;
  builder.close_group({{"lr", options().lr},
                       {"max_iter", std::int64_t{options().max_iter}},
                       {"max_eval", detail::max_evaluations(options())},
                       {"tolerance_grad", options().tolerance_grad},
                       {"tolerance_change", options().tolerance_change},
                       {"history_size", std::int64_t{options().history_size}},
                       {"line_search_fn", searches ? State("strong_wolfe") : State()},
                       {"maximize", options().maximize}});
  return std::move(builder).finish("LBFGS");
}

void LBFGS::load_state_dict(const State& state) {
  const detail::SavedGroup saved = detail::matching_saved_groups(state, "LBFGS", groups_).front();
  const Options loaded = saved_lbfgs_options(*saved.options);
  detail::LbfgsMemory memory;
  if (const State* entry = saved.entries.front(); entry != nullptr && entry->contains("d")) {
    lbfgs_fields(memory, detail::element_count(parameters()),
                 detail::FieldReader{"LBFGS", entry, parameters().front()});
  }
  if (!is_complete(memory)) throw StateError{"[LBFGS] the history in the state is incomplete."};
  groups_.front().options = loaded;
  memory_ = std::move(memory);
}

at::Tensor LBFGS::take_step(c10::function_ref<at::Tensor()> closure) {
  check_lbfgs_options(options());
  return detail::LbfgsStep{groups_.front(), memory_, closure}.run();
}

}  // namespace fulmen::optim

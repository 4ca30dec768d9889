#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include <fulmen/optim/access.hpp>

// Parameters that grow and shrink. Each stays the same tensor, so modules, optimizers and checkpoints follow.

namespace fulmen::detail {

/// A parameter's new contents, and how whatever has a value for each of its elements follows. `fill` is for new rows.
struct RowChange {
  at::Tensor parameter;
  at::Tensor contents;
  std::function<at::Tensor(const at::Tensor& old, double fill)> follow;
};

/// The optimizer's `state` once the changes are made. `held` lists that optimizer's parameters.
State state_after(std::string_view caller, State state, const std::vector<at::Tensor>& held,
                  const std::vector<RowChange>& changes);

void replace_contents(const RowChange& change);

template <class O>
void change_rows(std::string_view caller, O& optimizer, const std::vector<RowChange>& changes) {
  if (needs_closure(optimizer)) misconfigured("[{}] LBFGS keeps no state by row. Use another optimizer.", caller);
  const State state = state_after(caller, optim::state_dict(optimizer), optim::parameters(optimizer), changes);
  for (const RowChange& change : changes) replace_contents(change);
  optim::load_state_dict(optimizer, state);
}

std::vector<RowChange> changes_to_keep(const std::vector<at::Tensor>& parameters, const at::Tensor& rows);

std::vector<RowChange> changes_to_append(const std::vector<at::Tensor>& parameters,
                                         const std::vector<at::Tensor>& rows);

}  // namespace fulmen::detail

namespace fulmen::optim {

/// Prunes parameters to these rows, given as a mask or indices. Each gradient and the optimizer's state follow,
/// so an index that repeats clones a row with its state. Buffers with the same rows may be listed too.
template <Optimizer O>
void keep_rows(O& optimizer, const std::vector<at::Tensor>& parameters, const at::Tensor& rows) {
  const c10::NoGradGuard no_grad;
  detail::change_rows("keep_rows", optimizer, detail::changes_to_keep(parameters, rows));
}

/// Adds `rows[i]` to the end of `parameters[i]`. The new rows have no gradient and no momentum yet. Adam's count
/// of steps belongs to the whole parameter, and goes on.
template <Optimizer O>
void append_rows(O& optimizer, const std::vector<at::Tensor>& parameters, const std::vector<at::Tensor>& rows) {
  const c10::NoGradGuard no_grad;
  detail::change_rows("append_rows", optimizer, detail::changes_to_append(parameters, rows));
}

}  // namespace fulmen::optim

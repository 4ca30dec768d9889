#pragma once

#include <string>

#include <fulmen/tensor/secret.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// Nothing for a module that has no `hparams()`.
State hparams_of([[maybe_unused]] const auto& module) {
  State hparams;
  if constexpr (requires { State{module.hparams()}; }) hparams = module.hparams();
  return masked(hparams);
}

/// The text of `hparams.yaml`.
std::string hparams_yaml(const State& hparams);

/// The entries of nested dictionaries, under names such as `optimizer/lr`.
State::Dict flattened(const State& hparams, const std::string& prefix = "");

}  // namespace fulmen::detail

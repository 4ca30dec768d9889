#pragma once

#include <string>

#include <fmt/format.h>

#include <fulmen/tensor/secret.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/state_text.hpp>

namespace fulmen::detail {

/// Nothing for a module that has no `hparams()`.
State hparams_of([[maybe_unused]] const auto& module) {
  State hparams;
  if constexpr (requires { State{module.hparams()}; }) hparams = module.hparams();
  return masked(hparams);
}

/// The text of `hparams.yaml`.
inline std::string hparams_yaml(const State& hparams) {
  if (!hparams.is<State::Dict>() || hparams.dict().empty()) return "{}\n";
  std::string text;
  for (const auto& [key, value] : hparams.dict()) text += fmt::format("{:?}: {}\n", key, yaml_value(value));
  return text;
}

/// The entries of nested dictionaries, under names such as `optimizer/lr`.
inline State::Dict flattened(const State& hparams, const std::string& prefix = "") {
  State::Dict leaves;
  for (const auto& [key, value] : hparams.dict()) {
    if (value.is<State::Dict>()) {
      leaves.splice(leaves.end(), flattened(value, prefix + key + '/'));
    } else {
      leaves.emplace_back(prefix + key, value);
    }
  }
  return leaves;
}

}  // namespace fulmen::detail

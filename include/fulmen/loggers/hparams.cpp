#include <fmt/format.h>

#include <fulmen/loggers/hparams.hpp>
#include <fulmen/tensor/state_text.hpp>

namespace fulmen::detail {

std::string hparams_yaml(const State& hparams) {
  if (!hparams.is<State::Dict>() || hparams.dict().empty()) return "{}\n";
  std::string text;
  for (const auto& [key, value] : hparams.dict()) text += fmt::format("{:?}: {}\n", key, yaml_value(value));
  return text;
}

State::Dict flattened(const State& hparams, const std::string& prefix) {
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

#include <algorithm>
#include <cstdint>
#include <utility>

#include <fulmen/checkpoint/spoiled_weights.hpp>
#include <fulmen/tensor/finite.hpp>

namespace fulmen::detail {

namespace {

bool is_buffer(const State& checkpoint, const std::string& name) {
  const State* design = checkpoint.find(by_design_key);
  return design != nullptr && std::ranges::any_of(design->at("buffers").list(),
                                                  [&](const State& each) { return each.as<std::string>() == name; });
}

}  // namespace

State non_finite_by_design(const torch::nn::Module& module) {
  State::Dict counts;
  State::List buffers;
  for (const auto& named : module.named_parameters()) {
    if (!named->defined()) continue;
    if (const std::int64_t count = count_non_finite(*named); count > 0) counts.emplace_back(named.key(), count);
  }
  for (const auto& named : module.named_buffers()) {
    if (!named->defined() || !is_inexact(*named)) continue;
    buffers.emplace_back(named.key());
    if (const std::int64_t count = count_non_finite(*named, true); count > 0) counts.emplace_back(named.key(), count);
  }
  return {{"counts", std::move(counts)}, {"buffers", std::move(buffers)}};
}

bool is_spoiled(const State& checkpoint, const std::string& name, const at::Tensor& weight) {
  if (is_finite(weight)) return false;
  const State* design = checkpoint.find(by_design_key);
  if (design == nullptr) return weight.ne(weight).any().item<bool>();
  const State* allowed = design->at("counts").find(name);
  return count_non_finite(weight, is_buffer(checkpoint, name)) > (allowed != nullptr ? allowed->as<std::int64_t>() : 0);
}

Spoilage spoilage_of(const State& checkpoint, const TensorTransform& fetch) {
  const State* weights = checkpoint.find("state_dict");
  if (weights == nullptr || !weights->is<State::Dict>()) return {};
  Spoilage found;
  for (const auto& [name, value] : weights->dict()) {
    if (!value.is<at::Tensor>() || !is_spoiled(checkpoint, name, fetch(value.as<at::Tensor>()))) continue;
    if (!is_buffer(checkpoint, name) || name.ends_with("running_mean") || name.ends_with("running_var"))
      return {.weight = name, .buffer = {}};
    if (!found.buffer) found.buffer = name;
  }
  return found;
}

}  // namespace fulmen::detail

#include <fulmen/base/errors.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/weights/copying.hpp>
#include <fulmen/weights/weights.hpp>

namespace fulmen::detail {

namespace {

void collect_weights(const torch::nn::Module& module, const std::string& prefix, Weights& weights) {
  for (const Weights& own : {module.named_parameters(false), module.named_buffers(false)}) {
    for (const auto& entry : own) weights.insert(prefix + entry.key(), entry.value());
  }
  for (const auto& child : module.named_children())
    collect_weights(*child.value(), prefix + child.key() + ".", weights);
}

}  // namespace

Weights own_weights(const torch::nn::Module& module) {
  Weights weights;
  collect_weights(module, "", weights);
  return weights;
}

State to_state(const Weights& weights) {
  State::Dict entries;
  for (const auto& entry : weights) entries.emplace_back(entry.key(), entry.value());
  return entries;
}

Weights to_weights(const State& state) {
  Weights weights;
  for (const auto& [name, value] : state.dict()) {
    if (value.is<at::Tensor>()) weights.insert(name, value.as<at::Tensor>());
  }
  return weights;
}

}  // namespace fulmen::detail

namespace fulmen {

Weights state_dict(const torch::nn::Module& model) {
  Weights weights = detail::own_weights(model);
  for (auto& entry : weights) entry.value() = entry.value().detach();
  return weights;
}

IncompatibleKeys load_state_dict(torch::nn::Module& model, const Weights& given, LoadStateDictOptions options) {
  const Weights targets = detail::own_weights(model);
  const Weights weights = detail::PlainNames{targets}(given);
  IncompatibleKeys keys = detail::compare_weights(targets, weights);
  if (options.strict && !keys.empty()) {
    detail::misconfigured("[load_state_dict] the weights do not fit: {}. Mend them, or pass {{.strict = false}}.",
                          detail::list_faults(keys, targets, weights));
  }
  detail::Ties ties;
  detail::for_each_fitting(
      targets, weights, [&](const std::string& name, const at::Tensor& target, const at::Tensor& source) {
        detail::check_copyable(name, target, source);
        const std::string* earlier = ties.earlier_name(name, target);
        if (earlier != nullptr &&
            !detail::same_tensor(weights[*earlier].to(target.scalar_type()), source.to(target.scalar_type())))
          detail::report_tie("load_state_dict", detail::Ties::conflict(*earlier, name), options.strict);
      });
  detail::copy_weights(targets, weights);
  return keys;
}

}  // namespace fulmen

#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/checkpoint/spoiled_weights.hpp>
#include <fulmen/formats/checksums.hpp>
#include <fulmen/weights/checkpoint_weights.hpp>
#include <fulmen/weights/copying.hpp>

namespace fulmen::detail {

namespace {

/// A tensor's type, its shape and the CRC-32 of its elements.
std::string fingerprint_of(const at::Tensor& tensor) {
  const at::Tensor dense = plain_on_host(tensor);
  const std::uint32_t sum = zip_checksum({static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
  return fmt::format("{} {} {:08x}", c10::toString(tensor.scalar_type()), c10::str(tensor.sizes()), sum);
}

void require_same_frozen(const std::string& name, const at::Tensor& own, const std::string& saved) {
  const std::string present = fingerprint_of(own);
  if (present == saved) return;
  throw StateError{fmt::format(
      "it leaves out the frozen weight '{}', which was {} and is {} in the model. First give the model the weights "
      "that the run began with, and use its precision",
      printable(name), printable(saved), present)};
}

/// Gives the model's tensors the saved shape and type, where the run had changed them or `widens` lets float64 in.
void reshape_weights(const Weights& targets, const Weights& weights, const State& checkpoint,
                     const TensorTransform& fetch, bool widens) {
  const State* listed = checkpoint.find(reshaped_key);
  const auto names = listed != nullptr ? listed->as<std::vector<std::string>>() : std::vector<std::string>{};
  const std::set<std::string> reshaped{names.begin(), names.end()};
  std::optional<std::string> rounded;
  for (const auto& target : targets) {
    const at::Tensor* saved = weights.find(target.key());
    if (saved == nullptr || !target->defined() || saved->layout() != target->layout()) continue;
    const bool is_wider = is_inexact(*target) && saved->is_complex() == target->is_complex() && is_inexact(*saved) &&
                          saved->itemsize() > target->itemsize() &&
                          c10::toRealValueType(saved->scalar_type()) == at::kDouble;
    if ((is_wider && widens && saved->sizes() == target->sizes()) ||
        (reshaped.contains(target.key()) && (is_inexact(*saved) || !target->requires_grad()))) {
      target->mutable_grad().reset();
      target->set_data(copy_of(fetch(*saved), target->device()));
    } else if (is_wider) {
      rounded = target.key();
    }
  }
  if (rounded)
    warn(fmt::format("'{}' is float64 in the checkpoint, and is rounded. To keep its digits, use Fp64.", *rounded));
}

}  // namespace

Fingerprints fingerprints_of(const torch::nn::Module& module) {
  Fingerprints all;
  for (const auto& parameter : module.named_parameters()) {
    if (parameter->defined()) all[parameter.key()] = fingerprint_of(*parameter);
  }
  return all;
}

void leave_out_frozen(State& checkpoint, const torch::nn::Module& module, const Fingerprints& first) {
  const auto parameters = module.named_parameters();
  State::Dict kept;
  State::Dict frozen;
  for (const auto& [name, value] : checkpoint.at("state_dict").dict()) {
    const at::Tensor* own = parameters.find(name);
    if (own != nullptr && !own->requires_grad() && first.contains(name) && value.is<at::Tensor>() &&
        fingerprint_of(value.as<at::Tensor>()) == first.at(name)) {
      frozen.emplace_back(name, first.at(name));
    } else {
      kept.emplace_back(name, value);
    }
  }
  checkpoint["state_dict"] = std::move(kept);
  checkpoint[frozen_key] = std::move(frozen);
}

Weights weights_to_load(const torch::nn::Module& model, const State* frozen) {
  Weights targets;
  for (const auto& own : own_weights(model)) {
    const State* saved = frozen != nullptr ? frozen->find(own.key()) : nullptr;
    if (saved != nullptr) require_same_frozen(own.key(), *own, saved->as<std::string>());
    if (saved == nullptr) targets.insert(own.key(), *own);
  }
  return targets;
}

std::optional<std::string> restore_weights(torch::nn::Module& model, const State& checkpoint,
                                           const TensorTransform& fetch, bool widens) {
  const Weights targets = weights_to_load(model, checkpoint.find(frozen_key));
  const Weights weights = PlainNames{targets}(to_weights(checkpoint.at("state_dict")));
  reshape_weights(targets, weights, checkpoint, fetch, widens);
  const IncompatibleKeys keys = compare_weights(targets, weights);
  if (!keys.empty()) {
    const char* hint =
        keys.unexpected_keys.empty() ? "" : ". If training added it, register it again in on_load_checkpoint";
    throw StateError{"its weights are another model's: " + list_faults(keys, targets, weights) + hint};
  }
  std::optional<std::string> spoiled;
  const auto fetch_and_look = [&](const std::string& name, const at::Tensor& outline) {
    at::Tensor weight = fetch(outline);
    if (!spoiled && is_spoiled(checkpoint, name, weight)) spoiled = name;
    return weight;
  };
  stream_weights(targets, weights, fetch_and_look, [](const std::string& conflict) { throw StateError{conflict}; });
  return spoiled;
}

}  // namespace fulmen::detail

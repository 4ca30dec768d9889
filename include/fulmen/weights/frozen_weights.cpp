#include <cstdint>
#include <utility>

#include <fmt/format.h>

#include <fulmen/base/text.hpp>
#include <fulmen/formats/checksums.hpp>
#include <fulmen/tensor/tensors.hpp>
#include <fulmen/weights/frozen_weights.hpp>

namespace fulmen::detail {

namespace {

/// Its type, its shape and the CRC-32 of its elements.
std::string fingerprint_of(const at::Tensor& tensor) {
  const at::Tensor dense = plain_on_host(tensor);
  const std::uint32_t sum = zip_checksum({static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
  return fmt::format("{} {} {:08x}", c10::toString(tensor.scalar_type()), c10::str(tensor.sizes()), sum);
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

void require_same_frozen(const std::string& name, const at::Tensor& own, const std::string& saved) {
  const std::string present = fingerprint_of(own);
  if (present == saved) return;
  throw StateError{fmt::format(
      "it leaves out the frozen weight '{}', which was {} and is {} in the model. First give the model the weights "
      "that the run began with, and use its precision",
      printable(name), printable(saved), present)};
}

}  // namespace fulmen::detail

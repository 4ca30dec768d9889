#pragma once

// A checkpoint may hold only the fingerprint of a frozen weight that is as the program has made it.

#include <cstdint>
#include <map>
#include <string>

#include <torch/nn/module.h>

#include <fulmen/base/prebuilt.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/io/crc32.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

/// The entry of a checkpoint that holds the fingerprints by name.
inline constexpr const char* frozen_key = "frozen";

/// Its type, its shape and the CRC-32 of its elements.
FULMEN_DETAIL_PREBUILT std::string fingerprint_of(const at::Tensor& tensor) {
  const at::Tensor dense = plain_on_host(tensor);
  const std::uint32_t sum = zip_checksum({static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
  return fmt::format("{} {} {:08x}", c10::toString(tensor.scalar_type()), c10::str(tensor.sizes()), sum);
}

using Fingerprints = std::map<std::string, std::string>;

FULMEN_DETAIL_PREBUILT Fingerprints fingerprints_of(const torch::nn::Module& module) {
  Fingerprints all;
  for (const auto& parameter : module.named_parameters()) {
    if (parameter->defined()) all[parameter.key()] = fingerprint_of(*parameter);
  }
  return all;
}

/// Replaces the weights that are frozen, and still have their `first` fingerprints, by those.
FULMEN_DETAIL_PREBUILT void leave_out_frozen(State& checkpoint, const torch::nn::Module& module,
                                             const Fingerprints& first) {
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

FULMEN_DETAIL_PREBUILT void require_same_frozen(const std::string& name, const at::Tensor& own,
                                                const std::string& saved) {
  const std::string present = fingerprint_of(own);
  if (present == saved) return;
  throw StateError{fmt::format(
      "it leaves out the frozen weight '{}', which was {} and is {} in the model. First give the model the weights "
      "that the run began with, and use its precision",
      printable(name), printable(saved), present)};
}

}  // namespace fulmen::detail

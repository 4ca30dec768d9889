#pragma once

#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/ordered_dict.h>

#include <fulmen/base/named.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

/// Tensors by name, in order. It has `["head.bias"]`, `find`, `insert`, `erase`, and items with `key()` and `value()`.
using Weights = torch::OrderedDict<std::string, at::Tensor>;

/// Options of `load_state_dict`.
struct LoadStateDictOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool strict = true;  ///< Whether an entry that does not fit is an error. Otherwise it is left out and reported.
};

/// The names that `load_state_dict` left out.
struct IncompatibleKeys {
  std::vector<std::string> mismatched_keys;  ///< In both, with different shapes.
  std::vector<std::string> missing_keys;     ///< Only in the model.
  std::vector<std::string> unexpected_keys;  ///< Only in the weights.

  /// Whether everything fitted.
  [[nodiscard]] bool empty() const {
    return mismatched_keys.empty() && missing_keys.empty() && unexpected_keys.empty();
  }
};

namespace detail {

/// The model's own tensors, in Python's order.
Weights own_weights(const torch::nn::Module& module);

State to_state(const Weights& weights);

/// Entries that are no tensors, such as a Python module's `_extra_state`, are left out.
Weights to_weights(const State& state);

}  // namespace detail

/// The model's parameters and buffers under PyTorch's names. They share the model's memory: clone them for a snapshot.
[[nodiscard]] Weights state_dict(const torch::nn::Module& model);

/// Copies weights into a model. It keeps its dtypes and devices, and is unchanged if this throws.
IncompatibleKeys load_state_dict(torch::nn::Module& model, const Weights& given, LoadStateDictOptions options = {});

}  // namespace fulmen

#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/nn/module.h>
#include <torch/ordered_dict.h>

#include <fulmen/base/named.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

/// Tensors by name, in order: `weights["head.bias"]`, `find`, `insert`, `erase`, and items with `key()` and `value()`.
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

/// Takes out of a name what `torch.compile` has put there, for each module that it wraps, unless the model has it too.
class PlainNames {
 public:
  explicit PlainNames(const Weights& own);

  [[nodiscard]] std::string operator()(std::string name) const;

  /// A name that is there in both forms keeps its mark, and so is reported.
  [[nodiscard]] Weights operator()(const Weights& weights) const;

 private:
  static constexpr std::string_view mark = "_orig_mod.";
  static constexpr std::size_t none = std::string::npos;

  static std::size_t find_mark(const std::string& name) { return ("." + name).find("._orig_mod."); }

  bool keeps_marks_;
};

/// What would make `copy_` throw after other tensors have changed.
void check_copyable(const std::string& name, const at::Tensor& target, const at::Tensor& source);

IncompatibleKeys compare_weights(const Weights& targets, const Weights& weights);

/// Calls `visit(name, target, source)` for each of the model's tensors that is given one of its shape.
void for_each_fitting(const Weights& targets, const Weights& weights, const auto& visit) {
  for (const auto& target : targets) {
    const at::Tensor* source = weights.find(target.key());
    if (source != nullptr && source->defined() && source->sizes() == target->sizes())
      visit(target.key(), *target, *source);
  }
}

void report_tie(std::string_view caller, const std::string& conflict, bool strict);

std::string list_faults(const IncompatibleKeys& keys, const Weights& targets, const Weights& weights);

void copy_weights(const Weights& targets, const Weights& weights);

/// Gives the values of a weight of which there is only a name and an outline.
using FetchWeight = std::function<at::Tensor(const std::string& name, const at::Tensor& outline)>;

/// Reads and copies one weight at a time, so it may throw halfway.
void stream_weights(const Weights& targets, const Weights& outlines, const FetchWeight& fetch,
                    const std::function<void(const std::string&)>& on_conflict);

}  // namespace detail

/// The model's parameters and buffers under PyTorch's names. They share the model's memory: clone them for a snapshot.
[[nodiscard]] Weights state_dict(const torch::nn::Module& model);

/// Copies the weights into the model, which keeps its dtypes and devices. If it throws, the model is as it was.
IncompatibleKeys load_state_dict(torch::nn::Module& model, const Weights& given, LoadStateDictOptions options = {});

}  // namespace fulmen

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_set>
#include <vector>

#include <ATen/MemoryOverlap.h>
#include <c10/core/GradMode.h>
#include <c10/util/StringUtil.h>
#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/tensors.hpp>
#include <fulmen/weights/weights.hpp>

// The steps that all ways of loading weights share: matching names, checking, and copying into the model.

namespace fulmen::detail {

/// Takes the `_orig_mod.` of `torch.compile` out of names, unless the model's own names have it too.
class PlainNames {
 public:
  explicit PlainNames(const Weights& own)
      : keeps_marks_{std::ranges::any_of(own, [](const auto& each) { return find_mark(each.key()) != none; })} {}

  [[nodiscard]] std::string operator()(std::string name) const {
    while (!keeps_marks_ && find_mark(name) != none) name.erase(find_mark(name), mark.size());
    return name;
  }

  /// A name that is there in both forms keeps its mark, and so is reported.
  [[nodiscard]] Weights operator()(const Weights& weights) const {
    Weights renamed;
    for (const auto& entry : weights) {
      const std::string plain = (*this)(entry.key());
      renamed.insert(weights.contains(plain) || renamed.contains(plain) ? entry.key() : plain, entry.value());
    }
    return renamed;
  }

 private:
  static constexpr std::string_view mark = "_orig_mod.";
  static constexpr std::size_t none = std::string::npos;

  static std::size_t find_mark(const std::string& name) { return ("." + name).find("._orig_mod."); }

  bool keeps_marks_;
};

/// Finds tied weights: several names of one tensor.
class Ties {
 public:
  /// The name under which this tensor was passed before, or null.
  const std::string* earlier_name(const std::string& name, const at::Tensor& tensor) {
    if (tensor.numel() == 0) return nullptr;
    const bool is_dense = tensor.layout() == at::kStrided;
    const auto [first, is_new] =
        names_.emplace(Place{is_dense ? tensor.const_data_ptr() : tensor.unsafeGetTensorImpl(), tensor.sizes().vec(),
                             is_dense ? tensor.strides().vec() : std::vector<std::int64_t>{}},
                       name);
    return is_new ? nullptr : &first->second;
  }

  static std::string conflict(const std::string& first, const std::string& second) {
    return fmt::format("'{}' and '{}' are one tensor in the model, but have different values", printable(first),
                       printable(second));
  }

 private:
  using Place = std::tuple<const void*, std::vector<std::int64_t>, std::vector<std::int64_t>>;
  std::map<Place, std::string> names_;
};

/// Refuses up front what `copy_` would throw for, or get wrong, after other tensors have changed.
inline void check_copyable(const std::string& name, const at::Tensor& target, const at::Tensor& source) {
  if (source.is_meta() || source.layout() != target.layout()) {
    misconfigured("[load_state_dict] '{}' must hold data, sparse only if the model's tensor is.", name);
  }
  if (source.is_complex() && !target.is_complex()) {
    misconfigured("[load_state_dict] '{}' is complex and the model's is not, so it would lose its imaginary part.",
                  name);
  }
  if (source.is_floating_point() && !is_inexact(target) && !source.is_sparse() &&
      !source.to(target.scalar_type()).to(at::kDouble).equal(source.to(at::kDouble))) {
    misconfigured("[load_state_dict] '{}' has values that the model's {} cannot hold.", name,
                  c10::toString(target.scalar_type()));
  }
  if (!target.is_sparse() && at::has_internal_overlap(target) == at::MemOverlap::Yes) {
    misconfigured("[load_state_dict] the model's '{}' is an expanded view. Register a clone of it.", name);
  }
}

inline IncompatibleKeys compare_weights(const Weights& targets, const Weights& weights) {
  IncompatibleKeys keys;
  std::unordered_set<const void*> given;  // a tied tensor needs only one of its names
  for (const auto& entry : weights) {
    const at::Tensor* target = targets.find(entry.key());
    if (target == nullptr) keys.unexpected_keys.push_back(entry.key());
    if (target == nullptr || !entry.value().defined()) continue;
    given.insert(target->unsafeGetTensorImpl());
    if (target->sizes() != entry.value().sizes()) keys.mismatched_keys.push_back(entry.key());
  }
  for (const auto& target : targets) {
    if (!given.contains(target.value().unsafeGetTensorImpl())) keys.missing_keys.push_back(target.key());
  }
  return keys;
}

/// Calls `visit(name, target, source)` for each of the model's tensors that is given one of its shape.
void for_each_fitting(const Weights& targets, const Weights& weights, const auto& visit) {
  for (const auto& target : targets) {
    const at::Tensor* source = weights.find(target.key());
    if (source != nullptr && source->defined() && source->sizes() == target->sizes())
      visit(target.key(), *target, *source);
  }
}

inline void report_tie(std::string_view caller, const std::string& conflict, bool strict) {
  if (strict) misconfigured("[{}] {}. Erase one of them, or untie them.", caller, conflict);
  warn(fmt::format("[{}] {}. The second is loaded.", caller, conflict));
}

inline std::string list_faults(const IncompatibleKeys& keys, const Weights& targets, const Weights& weights) {
  std::string faults;
  const auto add = [&](const std::string& name, const std::string& fault) {
    faults += (faults.empty() ? "'" : "; '") + printable(name) + "' " + fault;
  };
  for (const auto& name : keys.missing_keys) add(name, "is missing");
  for (const auto& name : keys.unexpected_keys) add(name, "is unexpected");
  for (const auto& name : keys.mismatched_keys) {
    add(name, c10::str("has shape ", weights[name].sizes(), ", the model's ", targets[name].sizes()));
  }
  return faults;
}

inline void copy_weights(const Weights& targets, const Weights& weights) {
  const c10::NoGradGuard no_grad;
  for_each_fitting(targets, weights,
                   [](const auto&, const at::Tensor& target, const at::Tensor& source) { target.copy_(source); });
}

/// Reads a weight, given its name and an outline: a tensor with its shape and type.
using FetchWeight = std::function<at::Tensor(const std::string& name, const at::Tensor& outline)>;

/// Reads and copies one weight at a time, so it may throw halfway.
inline void stream_weights(const Weights& targets, const Weights& outlines, const FetchWeight& fetch,
                           const std::function<void(const std::string&)>& on_conflict) {
  const c10::NoGradGuard no_grad;
  Ties ties;
  for_each_fitting(targets, outlines,
                   [&](const std::string& name, const at::Tensor& target, const at::Tensor& outline) {
                     const at::Tensor source = fetch(name, outline);
                     check_copyable(name, target, source);
                     const std::string* earlier = ties.earlier_name(name, target);
                     if (earlier != nullptr && !same_tensor(target, source.to(target.scalar_type())))
                       on_conflict(Ties::conflict(*earlier, name));
                     target.copy_(source);
                   });
}

}  // namespace fulmen::detail

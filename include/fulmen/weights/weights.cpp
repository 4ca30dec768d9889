#include <algorithm>
#include <cstdint>
#include <map>
#include <tuple>
#include <unordered_set>

#include <ATen/MemoryOverlap.h>
#include <c10/core/GradMode.h>
#include <c10/util/StringUtil.h>
#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/tensor/differences.hpp>
#include <fulmen/tensor/tensors.hpp>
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

/// Tells which names are those of one tensor.
class Ties {
 public:
  /// The name under which it has been given before, or null.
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

PlainNames::PlainNames(const Weights& own)
    : keeps_marks_{std::ranges::any_of(own, [](const auto& each) { return find_mark(each.key()) != none; })} {}

std::string PlainNames::operator()(std::string name) const {
  while (!keeps_marks_ && find_mark(name) != none) name.erase(find_mark(name), mark.size());
  return name;
}

Weights PlainNames::operator()(const Weights& weights) const {
  Weights renamed;
  for (const auto& entry : weights) {
    const std::string plain = (*this)(entry.key());
    renamed.insert(weights.contains(plain) || renamed.contains(plain) ? entry.key() : plain, entry.value());
  }
  return renamed;
}

void check_copyable(const std::string& name, const at::Tensor& target, const at::Tensor& source) {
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

IncompatibleKeys compare_weights(const Weights& targets, const Weights& weights) {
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

void report_tie(std::string_view caller, const std::string& conflict, bool strict) {
  if (strict) misconfigured("[{}] {}. Erase one of them, or untie them.", caller, conflict);
  warn(fmt::format("[{}] {}. The second is loaded.", caller, conflict));
}

std::string list_faults(const IncompatibleKeys& keys, const Weights& targets, const Weights& weights) {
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

void copy_weights(const Weights& targets, const Weights& weights) {
  const c10::NoGradGuard no_grad;
  for_each_fitting(targets, weights,
                   [](const auto&, const at::Tensor& target, const at::Tensor& source) { target.copy_(source); });
}

void stream_weights(const Weights& targets, const Weights& outlines, const FetchWeight& fetch,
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

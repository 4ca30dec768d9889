#pragma once

// A call of one of LibTorch's operations, kept without its tensors.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <fulmen/graph/ir/view.hpp>
#include <fulmen/tensor/autocast.hpp>

namespace fulmen::detail::graph {

/// Calls `visit` with each defined tensor of an argument or a result.
void for_each_tensor_in(const std::same_as<c10::IValue> auto& value, auto&& visit) {
  const auto one = [&](const c10::IValue& item) {
    if (item.isTensor() && item.toTensor().defined()) visit(item.toTensor());
  };
  if (!value.isList()) return one(value);
  for (const c10::IValue& item : value.toListRef()) one(item);
}

void for_each_tensor_in(std::span<const c10::IValue> values, auto&& visit) {
  for (const c10::IValue& value : values) for_each_tensor_in(value, visit);
}

/// An argument or a result, with numbers in place of its tensors.
struct Argument {
  enum class Kind : std::uint8_t { plain, tensor, list, optional_list };

  Kind kind = Kind::plain;
  c10::IValue value{};
  c10::SmallVector<std::size_t, 1> tensors{};  ///< `none` for one that is undefined.

  static Argument of(const c10::IValue& given, auto&& number_of) {
    const auto number = [&](const c10::IValue& item) -> std::size_t {
      return item.isTensor() && item.toTensor().defined() ? number_of(item.toTensor()) : none;
    };
    if (given.isTensor()) return {.kind = Kind::tensor, .tensors = {number(given)}};
    if (!given.isTensorList() && !given.isOptionalTensorList()) return {.value = given};
    Argument list{.kind = given.isTensorList() ? Kind::list : Kind::optional_list};
    for (const c10::IValue& item : given.toListRef()) list.tensors.push_back(number(item));
    return list;
  }

  [[nodiscard]] c10::IValue with(auto&& tensor_at) const {
    if (kind == Kind::plain) return value;
    if (kind == Kind::tensor) return tensors[0] == none ? at::Tensor{} : at::Tensor{tensor_at(tensors[0])};
    if (kind == Kind::list) {
      c10::List<at::Tensor> list;
      list.reserve(tensors.size());
      for (const std::size_t number : tensors) list.push_back(number == none ? at::Tensor{} : tensor_at(number));
      return list;
    }
    c10::List<std::optional<at::Tensor>> list;
    for (const std::size_t number : tensors) {
      list.push_back(number == none ? std::nullopt : std::optional<at::Tensor>{tensor_at(number)});
    }
    return list;
  }
};

using Arguments = std::vector<Argument>;

Arguments describe(std::span<const c10::IValue> values, auto&& number_of) {
  Arguments all;
  all.reserve(values.size());
  for (const c10::IValue& value : values) all.push_back(Argument::of(value, number_of));
  return all;
}

void push(const Arguments& arguments, c10::Stack& stack, auto&& tensor_at) {
  for (const Argument& argument : arguments) stack.push_back(argument.with(tensor_at));
}

/// The settings of a thread that change what an operation does.
struct Mode {
  c10::DispatchKeySet included;
  c10::DispatchKeySet excluded;
  bool gradients = false;
  c10::ScalarType cpu_autocast = c10::ScalarType::Undefined;  ///< Undefined if it is off.
  c10::ScalarType cuda_autocast = c10::ScalarType::Undefined;
  bool caches_casts = false;

  [[nodiscard]] bool autocasts() const {
    return cpu_autocast != c10::ScalarType::Undefined || cuda_autocast != c10::ScalarType::Undefined;
  }

  static Mode present() {
    const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    Mode mode{keys.included_, keys.excluded_, c10::GradMode::is_enabled()};
    if (!mode.excluded.has(c10::DispatchKey::AutocastCPU)) {
      mode.cpu_autocast = at::autocast::get_autocast_dtype(c10::kCPU);
    }
    if (!mode.excluded.has(c10::DispatchKey::AutocastCUDA)) {
      mode.cuda_autocast = at::autocast::get_autocast_dtype(c10::kCUDA);
    }
    mode.caches_casts = mode.autocasts() && at::autocast::is_autocast_cache_enabled();
    return mode;
  }

  friend bool operator==(const Mode&, const Mode&) = default;
};

/// Puts a thread into a mode for the length of a scope.
class [[nodiscard]] InMode {
 public:
  explicit InMode(const Mode& mode)
      : keys_{mode.included, mode.excluded},
        gradients_{mode.gradients},
        cpu_{exchange(c10::kCPU, mode.cpu_autocast)},
        cuda_{exchange(c10::kCUDA, mode.cuda_autocast)} {
    if (!mode.autocasts()) return;
    cached_casts_ = at::autocast::is_autocast_cache_enabled();
    at::autocast::set_autocast_cache_enabled(mode.caches_casts);
  }
  InMode(const InMode&) = delete;
  InMode& operator=(const InMode&) = delete;
  ~InMode() {
    exchange(c10::kCPU, cpu_);
    exchange(c10::kCUDA, cuda_);
    if (cached_casts_) at::autocast::set_autocast_cache_enabled(*cached_casts_);
  }

 private:
  static c10::ScalarType exchange(c10::DeviceType device, c10::ScalarType type) {
    if (type == c10::ScalarType::Undefined) return type;
    const c10::ScalarType before = at::autocast::get_autocast_dtype(device);
    at::autocast::set_autocast_dtype(device, type);
    return before;
  }

  c10::impl::ForceDispatchKeyGuard keys_;
  c10::AutoGradMode gradients_;
  c10::ScalarType cpu_;
  c10::ScalarType cuda_;
  std::optional<bool> cached_casts_;
};

inline bool has_out_argument(const c10::OperatorHandle& op) {
  return std::ranges::any_of(op.schema().arguments(), &c10::Argument::is_out);
}

struct Invocation {
  c10::OperatorHandle op;
  Mode mode;
  Arguments arguments{};
  Arguments results{};

  /// Leaves the results on the stack.
  void run(c10::Stack& stack, auto&& tensor_at) const {
    stack.clear();
    push(arguments, stack, tensor_at);
    const InMode as_recorded{mode};
    op.callBoxed(stack);
  }
};

}  // namespace fulmen::detail::graph

#pragma once

// Options and per-parameter state list their fields once, as calls `field(name, member)`. These two visit them.

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <deque>
#include <string_view>
#include <tuple>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/scalar_tensor.h>

#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

template <class T>
constexpr bool is_number_pair_v = std::same_as<T, std::array<double, 2>> || std::same_as<T, std::tuple<double, double>>;

/// Collects fields into a dictionary. Undefined tensors are left out, as in PyTorch.
struct FieldWriter {
  State state;

  template <class T>
  void operator()(std::string_view name, const T& value) {
    if constexpr (is_number_pair_v<T>) {
      state[name] = State::List{State(std::get<0>(value)), State(std::get<1>(value))};
    } else {
      state[name] = State(value);
    }
  }
  void optional(std::string_view name, bool value) { state[name] = value; }
  void buffer(std::string_view name, const at::Tensor& value, bool /*required*/ = true) {
    if (value.defined()) state[name] = value;
  }
  void shaped(std::string_view name, const at::Tensor& value, at::IntArrayRef /*sizes*/) { buffer(name, value); }
  void shaped(std::string_view name, const std::deque<at::Tensor>& values, at::IntArrayRef /*sizes*/) {
    state[name] = State::List(values.begin(), values.end());
  }
};

/// While a checkpoint is being loaded, this reads the tensors for which the state has only stand-ins. Optimizers'
/// `load_state_dict` has no parameter for it.
inline thread_local const TensorTransform* fetch_saved_tensor = nullptr;

/// Fills fields from a dictionary, with checked copies of its tensors.
struct FieldReader {
  std::string_view kind;
  const State* state = nullptr;
  at::Tensor parameter{};  ///< Gives tensors their device, type and layout. Options need none.

  template <class T>
  void operator()(std::string_view name, T& value) const {
    const State& saved = at(name);
    if constexpr (is_number_pair_v<T>) {
      const auto pair = saved.as<std::vector<double>>();
      if (pair.size() != 2) fail(name, "is not a pair of numbers");
      value = T{pair[0], pair[1]};
    } else if constexpr (std::same_as<T, double>) {
      value = number(name, saved);
    } else if constexpr (std::same_as<T, std::int64_t>) {
      const double count = number(name, saved);
      if (std::isnan(count) || count < 0 || count > 0x1p53) fail(name, "is not a count");
      value = static_cast<std::int64_t>(count);
    } else {
      value = saved.as<T>();
    }
  }

  /// A switch that LibTorch's optimizers lack, so that their states leave it out.
  void optional(std::string_view name, bool& value) const { value = state->contains(name) && at(name).as<bool>(); }

  /// A tensor laid out like the parameter.
  void buffer(std::string_view name, at::Tensor& value, bool required = true) const {
    if (required || has(name)) value = filled(name, at::empty_like(parameter), at(name));
  }

  /// A tensor of another shape, which may be absent.
  void shaped(std::string_view name, at::Tensor& value, at::IntArrayRef sizes) const {
    if (has(name)) value = filled(name, at::empty(sizes, parameter.options()), at(name));
  }

  void shaped(std::string_view name, std::deque<at::Tensor>& values, at::IntArrayRef sizes) const {
    if (!has(name)) return;
    for (const State& saved : at(name).list()) {
      values.push_back(filled(name, at::empty(sizes, parameter.options()), saved));
    }
  }

 private:
  [[nodiscard]] bool has(std::string_view name) const { return state->contains(name) && !at(name).is_none(); }

  [[nodiscard]] const State& at(std::string_view name) const {
    if (!state->contains(name)) fail(name, "is missing. Was it saved by another kind of optimizer?");
    return state->at(name);
  }

  // Python keeps counters, and sometimes rates, in tensors.
  [[nodiscard]] double number(std::string_view name, const State& saved) const {
    if (!saved.is<at::Tensor>()) return saved.as<double>();
    const auto tensor = saved.as<at::Tensor>();
    if (tensor.numel() != 1) fail(name, "is not a single number");
    return fetched(tensor).item<double>();
  }

  [[nodiscard]] at::Tensor filled(std::string_view name, const at::Tensor& target, const State& saved) const {
    const auto source =
        saved.is<at::Tensor>() ? saved.as<at::Tensor>() : at::scalar_tensor(saved.as<double>(), at::kDouble);
    if (source.sizes() != target.sizes()) {
      fail(name, fmt::format("has shape {}, but {} is needed", c10::str(source.sizes()), c10::str(target.sizes())));
    }
    return target.copy_((source.is_sparse() ? source.to_dense() : fetched(source)).detach());
  }

  static at::Tensor fetched(const at::Tensor& saved) {
    return fetch_saved_tensor != nullptr ? (*fetch_saved_tensor)(saved) : saved;
  }

  [[noreturn]] void fail(std::string_view name, std::string_view problem) const {
    throw StateError{fmt::format("[{}] in the state, '{}' {}", kind, name, problem)};
  }
};

}  // namespace fulmen::detail

#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <deque>
#include <string_view>
#include <tuple>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

// Options and per-parameter state list their fields once, as calls `field(name, member)`. These two visit them.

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
  void buffer(std::string_view name, const at::Tensor& value, bool /*required*/ = true);
  void shaped(std::string_view name, const at::Tensor& value, at::IntArrayRef /*sizes*/);
  void shaped(std::string_view name, const std::deque<at::Tensor>& values, at::IntArrayRef /*sizes*/);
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
  void optional(std::string_view name, bool& value) const;

  /// A tensor laid out like the parameter.
  void buffer(std::string_view name, at::Tensor& value, bool required = true) const;

  /// A tensor of another shape, which may be absent.
  void shaped(std::string_view name, at::Tensor& value, at::IntArrayRef sizes) const;

  void shaped(std::string_view name, std::deque<at::Tensor>& values, at::IntArrayRef sizes) const;

 private:
  [[nodiscard]] bool has(std::string_view name) const;

  [[nodiscard]] const State& at(std::string_view name) const;

  // Python keeps counters, and sometimes rates, in tensors.
  [[nodiscard]] double number(std::string_view name, const State& saved) const;

  [[nodiscard]] at::Tensor filled(std::string_view name, const at::Tensor& target, const State& saved) const;

  static at::Tensor fetched(const at::Tensor& saved);

  [[noreturn]] void fail(std::string_view name, std::string_view problem) const;
};

}  // namespace fulmen::detail

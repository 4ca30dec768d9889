#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include <ATen/core/Tensor.h>
#include <fmt/format.h>

#include <fulmen/optim/detail/groups.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

// PyTorch's layout of optimizer state: {"state": {"0": {...}}, "param_groups": [{"lr": ..., "params": [0]}]}.

namespace fulmen::detail {

/// Builds an optimizer's state, group by group.
class OptimizerStateBuilder {
 public:
  /// Adds the next parameter of the open group. `entry` is nothing if it was never updated.
  void add_parameter(State entry);

  void close_group(State options);

  [[nodiscard]] State finish(std::string_view kind) &&;

 private:
  State::Dict entries_;
  State::List groups_;
  State::List indices_;
  std::int64_t next_index_ = 0;
};

/// One group of a saved state. It points into that state.
struct SavedGroup {
  const State* options = nullptr;
  std::vector<const State*> entries;  ///< One per parameter, null for those never updated.
};

void check_optimizer_kind(const State& state, std::string_view kind);

std::unordered_map<std::string, const State*> entries_by_index(const State& entries);

std::vector<SavedGroup> split_saved_groups(const State& state);

/// The groups of `state`, which must be of this kind and have as many groups and parameters as `groups`.
template <class Groups>
std::vector<SavedGroup> matching_saved_groups(const State& state, std::string_view kind, const Groups& groups) {
  check_optimizer_kind(state, kind);
  std::vector<SavedGroup> saved = split_saved_groups(state);
  if (saved.size() != std::size(groups)) {
    throw StateError{fmt::format("[{}] the state has {} parameter groups, the optimizer has {}.", kind, saved.size(),
                                 std::size(groups))};
  }
  for (std::size_t i = 0; i < saved.size(); ++i) {
    if (const std::size_t held = group_params(groups[i]).size(); saved[i].entries.size() != held) {
      throw StateError{fmt::format("[{}] group {} has {} parameters in the state and {} in the optimizer.", kind, i,
                                   saved[i].entries.size(), held)};
    }
  }
  return saved;
}

template <class T>
constexpr bool is_number_pair_v = std::same_as<T, std::array<double, 2>> || std::same_as<T, std::tuple<double, double>>;

// Options and per-parameter state list their fields once, as calls `field(name, member)`. The `field` is a
// `FieldWriter` or a `FieldReader`.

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

  [[noreturn]] void fail(std::string_view name, std::string_view problem) const;
};

}  // namespace fulmen::detail

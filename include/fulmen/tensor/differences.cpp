#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include <c10/util/hash.h>
#include <range/v3/view/zip.hpp>

#include <fulmen/tensor/differences.hpp>

namespace fulmen::detail {

bool same_tensor(const at::Tensor& left, const at::Tensor& right) {
  if (left.scalar_type() != right.scalar_type() || left.sizes() != right.sizes()) return false;
  if (left.numel() == 0 || left.is_meta() || right.is_meta()) return left.is_meta() == right.is_meta();
  return std::memcmp(plain_on_host(left).const_data_ptr(), plain_on_host(right).const_data_ptr(),
                     left.numel() * left.itemsize()) == 0;
}

State transform_tensors(const State& state, const TensorTransform& transform) {
  if (state.is<at::Tensor>()) return transform(state.as<at::Tensor>());
  if (state.is<State::List>()) {
    State::List list;
    for (const State& element : state.list()) list.push_back(transform_tensors(element, transform));
    return list;
  }
  if (!state.is<State::Dict>()) return state;
  State::Dict dict;
  for (const auto& [key, value] : state.dict()) dict.emplace_back(key, transform_tensors(value, transform));
  return dict;
}

State deep_copy(const State& state) {
  return transform_tensors(state,
                           [](const at::Tensor& each) { return each.is_meta() ? each : copy_of(each, at::kCPU); });
}

std::int64_t tensor_bytes(const State& state) {
  std::int64_t bytes = 0;
  transform_tensors(state, [&](const at::Tensor& each) {
    bytes += each.numel() * each.element_size();
    return each;
  });
  return bytes;
}

std::uint64_t digest_of(const State& state) {
  const std::hash<std::string_view> hash;
  return state.visit([&]<class T>(const T& value) {
    std::uint64_t digest = 0;
    const auto add = [&](std::uint64_t part) { digest = c10::hash_combine(c10::twang_mix64(digest), part); };
    if constexpr (std::same_as<T, at::Tensor>) {
      const at::Tensor plain = plain_on_host(value);
      add(hash(c10::str(plain.dtype(), plain.sizes())));
      add(hash({static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()}));
    } else if constexpr (std::same_as<T, State::List>) {
      for (const State& element : value) add(digest_of(element) + 1);
    } else if constexpr (std::same_as<T, State::Dict>) {
      for (const auto& [key, element] : value) add(hash(key) ^ digest_of(element));
    } else {
      add(std::hash<T>{}(value));
    }
    return digest;
  });
}

bool have_same_keys(const State& left, const State& right) {
  const auto key = &State::Dict::value_type::first;
  return left.is<State::Dict>() && right.is<State::Dict>() &&
         std::ranges::equal(left.dict(), right.dict(), {}, key, key);
}

bool same_leaf(const State& left, const State& right) {
  return left.visit([&]<class T>(const T& value) {
    if (!right.is<T>()) return false;
    if constexpr (std::same_as<T, double>) {
      return std::bit_cast<std::uint64_t>(value) == std::bit_cast<std::uint64_t>(right.as<double>());
    } else if constexpr (std::same_as<T, at::Tensor>) {
      return same_tensor(value, right.as<at::Tensor>());
    } else if constexpr (std::same_as<T, State::List> || std::same_as<T, State::Dict>) {
      return false;
    } else {
      return value == right.as<T>();
    }
  });
}

std::vector<Difference> differences(const State& before, const State& after) {
  std::vector<Difference> found;
  const auto descend = [&](const State& place, const State& left, const State& right) {
    for (Difference& inner : differences(left, right)) {
      inner.path.insert(inner.path.begin(), place);
      found.push_back(std::move(inner));
    }
  };
  if (have_same_keys(before, after)) {
    for (const auto& [left, right] : ranges::views::zip(before.dict(), after.dict())) {
      descend(left.first, left.second, right.second);
    }
  } else if (before.is<State::List>() && after.is<State::List>() && before.list().size() == after.list().size()) {
    for (std::size_t i = 0; i < before.list().size(); ++i) descend(i, before.list()[i], after.list()[i]);
  } else if (!same_leaf(before, after)) {
    found.push_back({.path = {}, .before = before, .after = after});
  }
  return found;
}

State patch_between(const State& before, const State& after) {
  State::List patch;
  for (const Difference& each : differences(before, after))
    patch.push_back({{"path", each.path}, {"value", each.after}});
  return patch;
}

State& place_in(State& state, const State::List& path) {
  State* place = &state;
  for (const State& step : path) {
    place = step.is<std::string>() ? &(*place)[step.as<std::string>()]
                                   : &const_cast<State&>(saved_element(*place, step.as<std::size_t>()));
  }
  return *place;
}

void apply_patch(State& state, const State& patch) {
  for (const State& change : patch.list()) place_in(state, change.at("path").list()) = change.at("value");
}

}  // namespace fulmen::detail

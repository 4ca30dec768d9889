#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <torch/data/example.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/traits.hpp>
#include <fulmen/tensor/batch.hpp>

namespace fulmen {

/// Makes a batch of samples. Tensors are stacked; numbers, and vectors or arrays of them, become a tensor. Tuples,
/// pairs, maps, vectors, `Example`s and structs with `batch_members` are collated part by part. Anything else stays a
/// `std::vector`.
template <class Sample>
auto default_collate(std::vector<Sample> samples);  // NOLINT(*-unnecessary-value-param): nested parts are moved out

namespace detail {

/// Collates the part of each sample that `part` picks.
template <class Sample, class Part>
auto collate_part(std::vector<Sample>& samples, Part part) {
  std::vector<std::remove_cvref_t<decltype(part(samples.front()))>> parts;
  parts.reserve(samples.size());
  for (Sample& sample : samples) parts.push_back(std::move(part(sample)));
  return default_collate(std::move(parts));
}

template <class Number>
at::Tensor tensor_of_numbers(const std::vector<Number>& numbers) {
  using Stored = std::conditional_t<std::integral<Number> && !std::same_as<Number, bool>, std::int64_t, Number>;
  at::Tensor tensor = at::empty({std::ssize(numbers)}, c10::CppTypeToScalarType<Stored>::value);
  std::ranges::copy(numbers, tensor.mutable_data_ptr<Stored>());
  return tensor;
}

template <class Sample>
auto collate_container(std::vector<Sample>& samples) {
  const std::size_t size = samples.front().size();
  for (const Sample& sample : samples) {
    if (sample.size() == size) continue;
    misconfigured(
        "[default_collate] samples hold {} and {} elements. Give them one size, or pass a collate function "
        "that pads them.",
        size, sample.size());
  }
  if constexpr (requires { typename Sample::mapped_type; }) {
    using Column = decltype(default_collate(std::vector<typename Sample::mapped_type>{}));
    std::map<typename Sample::key_type, Column> batch;
    for (const auto& entry : samples.front()) {
      batch.emplace(entry.first, collate_part(samples, [&](Sample& sample) -> auto& {
                      if (!sample.contains(entry.first))
                        misconfigured("[default_collate] the samples' keys differ. Give all the same.");
                      return sample.at(entry.first);
                    }));
    }
    return batch;
  } else if constexpr (std::is_arithmetic_v<typename Sample::value_type>) {
    std::vector<typename Sample::value_type> numbers;
    for (const Sample& sample : samples) numbers.insert(numbers.end(), sample.begin(), sample.end());
    return tensor_of_numbers(numbers).view({std::ssize(samples), static_cast<std::int64_t>(size)});
  } else {
    std::vector<decltype(default_collate(std::vector<typename Sample::value_type>{}))> batch;
    batch.reserve(size);
    for (std::size_t i = 0; i < size; ++i)
      batch.push_back(collate_part(samples, [i](Sample& sample) -> auto& { return sample[i]; }));
    return batch;
  }
}

template <class Sample, std::size_t... I>
auto collate_tuple(std::vector<Sample>& samples, std::index_sequence<I...> /*indices*/) {
  return std::make_tuple(collate_part(samples, [](Sample& sample) -> auto& { return std::get<I>(sample); })...);
}

/// A struct keeps its type, so each of its members must collate to its own type.
template <class Sample, std::size_t... I>
Sample collate_struct(std::vector<Sample>& samples, std::index_sequence<I...> /*indices*/) {
  auto columns = std::make_tuple(
      collate_part(samples, [](Sample& sample) -> auto& { return std::get<I>(batch_members(sample)); })...);
  Sample batch = std::move(samples.front());
  constexpr bool fits =
      std::same_as<decltype(batch_members(batch)), std::tuple<std::tuple_element_t<I, decltype(columns)>&...>>;
  static_assert(fits,
                "fulmen: a batch of this struct does not fit its members. Hold tensors in it, use a tuple, or pass a "
                "collate function.");
  if constexpr (fits) batch_members(batch) = std::move(columns);
  return batch;
}

}  // namespace detail

template <class Sample>
auto default_collate(std::vector<Sample> samples) {  // NOLINT(*-unnecessary-value-param)
  using detail::Specializes;
  if (samples.empty()) detail::misconfigured("[default_collate] there must be at least one sample.");
  if constexpr (std::same_as<Sample, at::Tensor>) {
    return at::stack(samples);
  } else if constexpr (std::is_arithmetic_v<Sample>) {
    return detail::tensor_of_numbers(samples);
  } else if constexpr (detail::HasBatchMembers<Sample>) {
    return detail::collate_struct(samples,
                                  std::make_index_sequence<std::tuple_size_v<decltype(batch_members(samples[0]))>>{});
  } else if constexpr (Specializes<Sample, torch::data::Example>) {
    auto data = detail::collate_part(samples, [](Sample& sample) -> auto& { return sample.data; });
    if constexpr (requires { samples.front().target; }) {
      auto target = detail::collate_part(samples, [](Sample& sample) -> auto& { return sample.target; });
      return torch::data::Example<decltype(data), decltype(target)>{std::move(data), std::move(target)};
    } else {
      return torch::data::Example<decltype(data), torch::data::example::NoTarget>{std::move(data)};
    }
  } else if constexpr (Specializes<Sample, std::pair>) {
    auto [first, second] = detail::collate_tuple(samples, std::make_index_sequence<2>{});
    return std::pair{std::move(first), std::move(second)};
  } else if constexpr (Specializes<Sample, std::tuple>) {
    return detail::collate_tuple(samples, std::make_index_sequence<std::tuple_size_v<Sample>>{});
  } else if constexpr (Specializes<Sample, std::vector> || detail::TupleLike<Sample> || Specializes<Sample, std::map> ||
                       Specializes<Sample, std::unordered_map>) {
    return detail::collate_container(samples);
  } else {
    return samples;
  }
}

/// `default_collate` as a function object.
struct DefaultCollate {
  template <class Sample>
  auto operator()(std::vector<Sample> samples) const {
    return default_collate(std::move(samples));
  }
};

}  // namespace fulmen

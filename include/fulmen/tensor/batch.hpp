#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/traits.hpp>

// Its own header would bring every operator of ATen to a file that holds only a callback.
namespace torch::data {
template <class Data, class Target>
struct Example;
}  // namespace torch::data

namespace fulmen {
namespace detail {

// A batch's tensors get replaced when it is gathered, moved or cast, so it must not refer to anyone else's.
template <class T>
struct Owned : std::type_identity<T> {};
template <class... Ts>
struct Owned<std::tuple<Ts...>> : std::type_identity<std::tuple<std::remove_cvref_t<Ts>...>> {};
template <class First, class Second>
struct Owned<std::pair<First, Second>>
    : std::type_identity<std::pair<std::remove_cvref_t<First>, std::remove_cvref_t<Second>>> {};

template <class... Members>
constexpr bool all_mutable_references(std::type_identity<std::tuple<Members...>> /*tied*/) {
  return ((std::is_lvalue_reference_v<Members> && !std::is_const_v<std::remove_reference_t<Members>>) && ...);
}

template <class T>
concept HasBatchMembers = requires(T& value) { batch_members(value); };

template <class T>
concept MutableContainer = requires(T& container) {
  container.end();
  requires std::same_as<decltype(*container.begin()), typename T::value_type&>;
  requires !std::same_as<typename T::value_type, T>;  // a JSON scalar iterates over itself
};

template <class T, class Visitor>
void visit_tensors(T& part, Visitor& visitor) {
  const auto visit_all = [&](auto&... members) { (visit_tensors(members, visitor), ...); };
  if constexpr (std::is_const_v<T>) {
    // A map's key: it cannot be replaced, so it is no data.
  } else if constexpr (std::same_as<T, at::Tensor>) {
    if (part.defined()) visitor(part);
  } else if constexpr (HasBatchMembers<T>) {
    static_assert(all_mutable_references(std::type_identity<decltype(batch_members(part))>{}),
                  "fulmen: batch_members must take a non-const reference and return std::tie of its members.");
    std::apply(visit_all, batch_members(part));
  } else if constexpr (Specializes<T, torch::data::Example>) {
    visit_all(part.data);
    if constexpr (requires { part.target; }) visit_all(part.target);
  } else if constexpr (Specializes<T, std::optional>) {
    if (part) visit_all(*part);
  } else if constexpr (Specializes<T, std::variant>) {
    std::visit(visit_all, part);
  } else if constexpr (MutableContainer<T>) {
    for (auto& element : part) visit_all(element);
  } else if constexpr (TupleLike<T>) {
    std::apply(visit_all, part);
  }
}

}  // namespace detail

/// Calls `visitor` with each defined tensor of a batch, in order. It may replace those of a mutable batch.
/// A struct of yours joins in through `friend auto batch_members(Mine& b) { return std::tie(b.x, b.y); }`.
template <class Batch, class Visitor>
void for_each_tensor(Batch& batch, Visitor visitor) {
  if constexpr (std::is_const_v<Batch>) {
    auto read_only = [&](const at::Tensor& tensor) { visitor(tensor); };
    detail::visit_tensors(const_cast<std::remove_const_t<Batch>&>(batch), read_only);
  } else {
    detail::visit_tensors(batch, visitor);
  }
}

/// The batch with each tensor replaced by `transform(tensor)`.
template <class Batch, class Transform>
[[nodiscard]] auto map_tensors(Batch batch, Transform transform) {
  typename detail::Owned<Batch>::type own = std::move(batch);
  for_each_tensor(own, [&](at::Tensor& tensor) { tensor = transform(std::as_const(tensor)); });
  return own;
}

/// The length of the batch's first tensor that has a dimension, if there is one.
template <class Batch>
[[nodiscard]] std::optional<std::int64_t> batch_size(const Batch& batch) {
  std::optional<std::int64_t> rows;
  for_each_tensor(batch, [&](const at::Tensor& tensor) {
    if (!rows && tensor.dim() > 0) rows = tensor.size(0);
  });
  return rows;
}

namespace detail {

template <class Batch>
[[nodiscard]] std::vector<at::Tensor> tensors_of(const Batch& batch) {
  std::vector<at::Tensor> tensors;
  for_each_tensor(batch, [&](const at::Tensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

/// `structure` with the tensors from `first` on in place of its own.
template <class Batch>
[[nodiscard]] Batch with_tensors(Batch structure, const std::vector<at::Tensor>& tensors, std::size_t first = 0) {
  return map_tensors(std::move(structure), [&](const at::Tensor&) { return tensors.at(first++); });
}

/// A view of some rows of each tensor. Scalars, and whatever is no tensor, are kept whole.
template <class Batch>
[[nodiscard]] Batch slice_batch(const Batch& batch, std::int64_t first, std::int64_t rows) {
  return map_tensors(batch, [&](const at::Tensor& t) { return t.dim() > 0 ? t.narrow(0, first, rows) : t; });
}

/// The first batch, with each tensor replaced by `join` of the tensors at its place in all the batches.
template <class Batch, class Join>
[[nodiscard]] Batch join_batches(const std::vector<Batch>& batches, Join join) {
  std::vector<std::vector<at::Tensor>> columns;
  for (const Batch& batch : batches) {
    std::size_t column = 0;
    for_each_tensor(batch, [&](const at::Tensor& tensor) {
      if (column == columns.size()) columns.emplace_back().reserve(batches.size());
      columns[column++].push_back(tensor);
    });
  }
  if (!columns.empty() && columns.back().size() != batches.size()) {
    misconfigured("[batch] cannot join parts that hold different numbers of tensors. Give them all one structure.");
  }
  auto column = columns.begin();
  return map_tensors(batches.at(0), [&](const at::Tensor&) { return join(*column++); });
}

/// Joins batches along dimension 0. A scalar counts as one row.
template <class Batch>
[[nodiscard]] Batch concatenate_batches(const std::vector<Batch>& batches) {
  return join_batches(batches, [](const std::vector<at::Tensor>& parts) {
    return parts.front().dim() == 0 ? at::stack(parts) : at::cat(parts);
  });
}

/// What a tensor becomes when the floating type is `type`. No complex type has parts of bfloat16.
inline c10::ScalarType cast_type(const at::Tensor& tensor, c10::ScalarType type) {
  if (tensor.is_complex() && type == c10::kDouble) return c10::kComplexDouble;
  return tensor.is_floating_point() ? type : tensor.scalar_type();
}

template <class Batch>
void cast_batch(Batch& batch, c10::ScalarType type) {
  for_each_tensor(batch, [&](at::Tensor& tensor) {
    if (const auto wanted = cast_type(tensor, type); wanted != tensor.scalar_type()) tensor = tensor.to(wanted);
  });
}

}  // namespace detail
}  // namespace fulmen

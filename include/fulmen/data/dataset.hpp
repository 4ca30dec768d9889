#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/core/Generator.h>
#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/traits.hpp>

namespace fulmen {
namespace detail {

template <class T>
concept DrawsSamples =
    requires(T& dataset, std::size_t index, at::Generator& generator) { dataset.get(index, generator); };

template <class T>
concept GetsSamples = requires(T& dataset, std::size_t index) { dataset.get(index); };

template <class T>
concept IndexesSamples = requires(T& dataset, std::size_t index) { dataset[index]; };

template <class T>
concept HasSamples = DrawsSamples<T> || GetsSamples<T> || IndexesSamples<T>;

/// What LibTorch's `map` returns.
template <class T>
concept GetsBatches = requires(T& dataset, const std::vector<std::size_t>& indices) { dataset.get_batch(indices); };

template <class T>
concept SizedDataset = (HasSamples<T> || GetsBatches<T>) && requires(T& dataset) { dataset.size(); };

template <class Given>
using DatasetIn = std::remove_reference_t<std::unwrap_reference_t<Given>>;

}  // namespace detail

/// A dataset that gives samples by index. It has `size()`, and one of `get(index, generator)`, `get(index)`, `[index]`
/// and `get_batch(indices)`. Standard containers and LibTorch's datasets qualify, and so does a `std::ref` to one.
template <class T>
concept IndexedDataset = detail::SizedDataset<detail::DatasetIn<T>>;

/// A `DataLoader` could not load a sample. What was thrown is nested in it, for `std::rethrow_if_nested`.
class SampleError : public std::runtime_error, public std::nested_exception {
 public:
  SampleError(std::vector<std::size_t> indices, std::string_view cause);

  /// The dataset's index of the sample, or those of the batch if no single sample is to blame.
  [[nodiscard]] const std::vector<std::size_t>& indices() const noexcept { return indices_; }

 private:
  std::vector<std::size_t> indices_;
};

namespace detail {

/// For a `catch` block: throws the present exception on, inside a `SampleError`.
[[noreturn]] void blame_samples(std::vector<std::size_t> indices);

/// Takes over a dataset, or borrows the one behind a `std::ref`.
template <class Given>
std::shared_ptr<DatasetIn<Given>> share_dataset(Given dataset) {
  if constexpr (Specializes<Given, std::reference_wrapper>) {
    return {std::shared_ptr<void>{}, &dataset.get()};
  } else {
    return std::make_shared<Given>(std::move(dataset));
  }
}

template <class Dataset>
std::int64_t size_of_dataset(std::string_view owner, Dataset& dataset) {
  const std::optional<std::size_t> size = dataset.size();
  if (!size)
    misconfigured("[{}] the dataset does not know its size. Pass a stream to the trainer through Generate.", owner);
  return static_cast<std::int64_t>(*size);
}

template <class Dataset>
auto get_sample(Dataset& dataset, std::size_t index, [[maybe_unused]] at::Generator& generator) {
  if constexpr (DrawsSamples<Dataset>) {
    return dataset.get(index, generator);
  } else if constexpr (GetsSamples<Dataset>) {
    return dataset.get(index);
  } else {
    return dataset[index];
  }
}

}  // namespace detail
}  // namespace fulmen

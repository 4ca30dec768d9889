#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/ops/from_blob.h>

#include <fulmen/base/named.hpp>
#include <fulmen/data/dataset.hpp>
#include <fulmen/data/sampler.hpp>
#include <fulmen/data/tensor_rows.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

/// Some samples of a shared dataset. It is a dataset itself.
template <class Dataset>
class Subset {
 public:
  Subset(std::shared_ptr<Dataset> dataset, std::vector<std::int64_t> indices)
      : dataset_{std::move(dataset)}, indices_{std::move(indices)} {}

  /// The number of samples.
  [[nodiscard]] std::size_t size() const { return indices_.size(); }
  /// Where each sample lies in the whole dataset.
  [[nodiscard]] const std::vector<std::int64_t>& indices() const { return indices_; }

  /// A sample, in whichever way the whole dataset gives one.
  [[nodiscard]] auto get(std::size_t index, at::Generator& generator) const
    requires detail::DrawsSamples<Dataset>
  {
    return dataset_->get(outer(index), generator);
  }
  [[nodiscard]] auto get(std::size_t index) const
    requires(detail::HasSamples<Dataset> && !detail::DrawsSamples<Dataset>)
  {
    at::Generator unused;
    return detail::get_sample(*dataset_, outer(index), unused);
  }
  /// Several samples, if the whole dataset gives no single one.
  [[nodiscard]] auto get_batch(std::vector<std::size_t> indices) const
    requires(!detail::HasSamples<Dataset>)
  {
    for (std::size_t& index : indices) index = outer(index);
    return dataset_->get_batch(indices);
  }

 private:
  [[nodiscard]] std::size_t outer(std::size_t index) const { return static_cast<std::size_t>(indices_.at(index)); }

  std::shared_ptr<Dataset> dataset_;
  std::vector<std::int64_t> indices_;
};

/// Options of `random_split`.
struct RandomSplitOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  std::optional<std::uint64_t> seed{};  ///< By default it follows from the program's seed, or else is fixed.
};

namespace detail {

/// Disjoint shuffled rows. As in PyTorch, what rounding leaves over is dealt out from the first part on.
std::vector<Rows> split_rows(std::int64_t rows, std::vector<double> lengths, bool are_fractions,
                             std::optional<std::uint64_t> given);

/// For each list of lengths, the seed and the row count of the latest split that was given no seed.
State unseeded_splits();

/// Throws `StateError` if this process has split its data differently from the one whose `unseeded_splits` are `saved`.
void require_same_splits(const State& saved);

}  // namespace detail

/// Splits data at random: `auto [train, val] = random_split(data, {0.9, 0.1})`. Lengths are fractions or counts.
/// A dataset gives `Subset`s; a tensor, or a nesting of tensors as `TensorLoader` takes, gives copies of their rows.
template <class Data, class Length, std::size_t N>
[[nodiscard]] auto random_split(Data data, const Length (&lengths)[N], const RandomSplitOptions& options = {}) {
  const auto split = [&]<std::size_t... I>(std::int64_t rows, auto take, std::index_sequence<I...>) {
    auto parts =
        detail::split_rows(rows, {static_cast<double>(lengths[I])...}, std::floating_point<Length>, options.seed);
    return std::array{take(std::move(parts[I]))...};
  };
  if constexpr (IndexedDataset<Data>) {
    const auto dataset = detail::share_dataset(std::move(data));
    const auto take = [&](detail::Rows rows) { return Subset{dataset, std::move(rows)}; };
    return split(detail::size_of_dataset("random_split", *dataset), take, std::make_index_sequence<N>{});
  } else {
    const auto take = [&](detail::Rows rows) {
      const at::Tensor index = at::from_blob(rows.data(), {std::ssize(rows)}, at::kLong);
      return map_tensors(data,
                         [&](const at::Tensor& tensor) { return tensor.index_select(0, index.to(tensor.device())); });
    };
    return split(detail::common_rows("random_split", data), take, std::make_index_sequence<N>{});
  }
}

}  // namespace fulmen

#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <ATen/CPUGeneratorImpl.h>
#include <range/v3/iterator/default_sentinel.hpp>

#include <fulmen/base/checks.hpp>
#include <fulmen/data/batch_cursor.hpp>
#include <fulmen/data/pass.hpp>
#include <fulmen/data/sampler.hpp>
#include <fulmen/data/tensor_rows.hpp>
#include <fulmen/tensor/batch.hpp>

namespace fulmen {

/// How a `TensorLoader` makes batches.
struct TensorLoaderOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count batch_size = 1;                 ///< Rows per batch, on each rank.
  bool drop_last = false;               ///< Leaves out a short last batch.
  std::optional<std::uint64_t> seed{};  ///< Of the shuffle. By default it is drawn from LibTorch's generator.
  bool shuffle = false;                 ///< Takes the rows in a new order each epoch.
};

namespace detail {

template <class Transform, class Batch>
concept RandomTransform = std::invocable<const Transform&, Batch, at::Generator&>;

/// Makes any batch of one pass: gathers its rows from the data, and transforms it.
template <class Batch, class Transform>
struct GatherBatch {
  Batch data;
  std::shared_ptr<const Transform> transform;
  RowOrder order;
  std::int64_t batch_size;
  std::uint64_t seed;

  auto operator()(std::int64_t index) const {
    Rows rows = order.batch(index, batch_size);
    // Always a copy, even of consecutive rows, so that a step may change its batch in place.
    Batch batch = map_tensors(data, [&](const at::Tensor& tensor) { return gather_rows(tensor, rows); });
    if constexpr (!Something<Transform>) {
      return batch;
    } else if constexpr (RandomTransform<Transform, Batch>) {
      at::Generator generator = at::detail::createCPUGenerator(mix_seed(seed, static_cast<std::uint64_t>(index)));
      return (*transform)(std::move(batch), generator);
    } else {
      return (*transform)(std::move(batch));
    }
  }
};

}  // namespace detail

/// Batches of tensors that are already in memory. `Batch` is a tensor or any nesting of tensors with equally many rows.
/// The loader is a range, so it composes with range-v3's views.
template <class Batch, class Transform = detail::Nothing>
class TensorLoader {
  static_assert(!detail::Something<Transform> || std::invocable<const Transform&, Batch> ||
                    detail::RandomTransform<Transform, Batch>,
                "fulmen: a TensorLoader's transform must be callable when const, and take (batch) or (batch, "
                "torch::Generator&), with the batch by value or const reference.");

 public:
  /// Shares the tensors of `data`, without copying them. Each batch is replaced by `transform(batch)`, or by
  /// `transform(batch, generator)` with a CPU generator whose seed follows from the pass and the batch's index.
  explicit TensorLoader(Batch data, TensorLoaderOptions options = {}, Transform transform = {})
      : data_{std::move(data)},
        transform_{std::make_shared<const Transform>(std::move(transform))},
        rows_{detail::common_rows("TensorLoader", data_)} {
    detail::OptionChecks{"TensorLoader"}.at_least("batch_size", options.batch_size, 1);
    salts_ = detail::FitSalts::settle(options.seed, options.shuffle || detail::RandomTransform<Transform, Batch>);
    options_ = options;  // only now, since GCC may warn of the copy of an empty optional
  }

  template <std::same_as<at::Tensor> Second>
  TensorLoader(Batch first, const Second& /*second*/, TensorLoaderOptions options = {})
      : TensorLoader(std::move(first), options) {
    static_assert(
        sizeof(Second) == 0,
        "fulmen: TensorLoader takes its tensors as one argument. Write TensorLoader{std::tuple{x, y}, {...}}.");
  }

  /// The batches of one pass, as a sized range that may outlive the loader.
  [[nodiscard]] auto batches(const Pass& pass) const {
    detail::validate_pass("TensorLoader", pass);
    const std::uint64_t epoch_seed = detail::seed_of_epoch(pass, seed());
    detail::RowOrder rows = detail::order_rows(rows_, options_.shuffle, epoch_seed, pass);
    const std::int64_t count = detail::count_batches(rows.size(), options_.batch_size, options_.drop_last);
    const std::uint64_t rank_seed = detail::mix_seed(epoch_seed, static_cast<std::uint64_t>(pass.rank));
    detail::GatherBatch<Batch, Transform> make{data_, transform_, std::move(rows), options_.batch_size, rank_seed};
    return detail::batch_range(detail::BatchCursor{std::move(make), pass.first_batch, count});
  }

  /// Starts the next epoch, for use as a plain range.
  [[nodiscard]] auto begin() const { return batches({.epoch = next_epoch_++}).begin(); }
  /// The end of any epoch.
  [[nodiscard]] ranges::default_sentinel_t end() const { return {}; }

  /// The number of batches in an epoch.
  [[nodiscard]] std::size_t size() const {
    return static_cast<std::size_t>(detail::count_batches(rows_, options_.batch_size, options_.drop_last));
  }
  /// The seed of the shuffle.
  [[nodiscard]] std::uint64_t seed() const { return *options_.seed; }
  /// A number that the trainer mixes into the seed, to give each fit another order. 0, as at first, changes nothing.
  [[nodiscard]] std::uint64_t salt_for_fit() const { return salts_.next(); }

  /// The options in use.
  [[nodiscard]] const TensorLoaderOptions& options() const { return options_; }

 private:
  Batch data_;
  std::shared_ptr<const Transform> transform_;
  TensorLoaderOptions options_;
  std::int64_t rows_;
  detail::FitSalts salts_;
  mutable std::int64_t next_epoch_ = 0;
};

template <class... Tensors>
TensorLoader(std::tuple<Tensors&...>, TensorLoaderOptions = {})
    -> TensorLoader<std::tuple<std::remove_const_t<Tensors>...>>;

}  // namespace fulmen

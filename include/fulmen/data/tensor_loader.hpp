#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include <ATen/CPUGeneratorImpl.h>
#include <range/v3/iterator/basic_iterator.hpp>
#include <range/v3/iterator/default_sentinel.hpp>
#include <range/v3/view/subrange.hpp>

#include <fulmen/base/checks.hpp>
#include <fulmen/data/common_rows.hpp>
#include <fulmen/data/fit_salts.hpp>
#include <fulmen/data/gather.hpp>
#include <fulmen/data/pass.hpp>
#include <fulmen/data/sampler.hpp>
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

/// Walks the chunks of a row order, gathers each from the data, and transforms it.
template <class Batch, class Transform>
class GatherCursor {
 public:
  using single_pass = std::true_type;

  GatherCursor() = default;
  GatherCursor(Batch data, std::shared_ptr<const Transform> transform, RowOrder rows, std::int64_t batch_size,
               std::int64_t first_batch, std::uint64_t seed)
      : data_{std::make_shared<const Batch>(std::move(data))},
        transform_{std::move(transform)},
        rows_{std::make_shared<const RowOrder>(std::move(rows))},
        batch_size_{batch_size},
        batch_{first_batch},
        seed_{seed} {}

  [[nodiscard]] auto read() const {
    Rows rows = rows_->batch(batch_, batch_size_);
    // Always a copy, even of consecutive rows, so that a step may change its batch in place.
    Batch batch = map_tensors(*data_, [&](const at::Tensor& tensor) { return gather_rows(tensor, rows); });
    if constexpr (!Something<Transform>) {
      return batch;
    } else if constexpr (RandomTransform<Transform, Batch>) {
      at::Generator generator = at::detail::createCPUGenerator(mix_seed(seed_, static_cast<std::uint64_t>(batch_)));
      return (*transform_)(std::move(batch), generator);
    } else {
      return (*transform_)(std::move(batch));
    }
  }
  void next() { ++batch_; }
  [[nodiscard]] bool equal(ranges::default_sentinel_t end) const { return distance_to(end) == 0; }
  [[nodiscard]] std::ptrdiff_t distance_to(ranges::default_sentinel_t /*end*/) const {
    return std::max<std::int64_t>(0, count_batches(rows_->size(), batch_size_, false) - batch_);
  }

 private:
  std::shared_ptr<const Batch> data_;
  std::shared_ptr<const Transform> transform_;
  std::shared_ptr<const RowOrder> rows_;
  std::int64_t batch_size_ = 1;
  std::int64_t batch_ = 0;
  std::uint64_t seed_ = 0;
};

}  // namespace detail

/// Batches of tensors that are already in memory, with one gather per tensor and batch. `Batch` is a tensor or any
/// nesting of tensors with equally many rows. It is a range, so it composes with range-v3's views.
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
    const bool is_random = options.shuffle || detail::RandomTransform<Transform, Batch>;
    if (!options.seed && is_random) salts_ = detail::FitSalts::varying();
    if (!options.seed) options.seed = is_random ? detail::draw_seed() : 0;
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
    if (options_.drop_last) rows.drop_short_batch(options_.batch_size);
    detail::GatherCursor<Batch, Transform> cursor{data_,
                                                  transform_,
                                                  std::move(rows),
                                                  options_.batch_size,
                                                  pass.first_batch,
                                                  detail::mix_seed(epoch_seed, static_cast<std::uint64_t>(pass.rank))};
    return ranges::make_subrange(ranges::basic_iterator<decltype(cursor)>{std::move(cursor)}, end());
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
  /// The trainer asks this once for each fit, and mixes it into the seed unless it is 0, as it is at first.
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

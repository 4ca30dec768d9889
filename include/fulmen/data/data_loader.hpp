#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <range/v3/iterator/basic_iterator.hpp>
#include <range/v3/view/subrange.hpp>

#include <fulmen/data/batch_maker.hpp>
#include <fulmen/data/collate.hpp>
#include <fulmen/data/dataset.hpp>
#include <fulmen/data/fit_salts.hpp>
#include <fulmen/data/pass.hpp>
#include <fulmen/data/prefetch_cursor.hpp>
#include <fulmen/data/sampler.hpp>
#include <fulmen/data/weighted_sampler.hpp>

namespace fulmen {

// [data-loader-options]
/// How a `DataLoader` makes batches.
struct DataLoaderOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count batch_size = 1;                 ///< Samples per batch, on each rank.
  bool drop_last = false;               ///< Leaves out a short last batch.
  std::optional<Count> num_samples{};   ///< Draws per epoch with `weights`. By default the dataset's size.
  Count num_workers = 0;                ///< Threads that load ahead. With 0, a batch is loaded when it is needed.
  bool pin_memory = false;              ///< The workers put batches in pinned memory, which spares the trainer a copy.
  Count prefetch_factor = 2;            ///< Batches per worker that may be under way or waiting.
  bool replacement = true;              ///< Whether `weights` may draw a sample several times in an epoch.
  std::optional<std::uint64_t> seed{};  ///< Of order and samples. By default it is drawn from LibTorch's generator.
  bool shuffle = false;                 ///< Takes the samples in a new order each epoch.
  std::vector<double> weights{};        ///< Draws samples with chances in proportion to these.
};
// [/data-loader-options]

namespace detail {

void validate(const DataLoaderOptions& options, std::int64_t samples);

}  // namespace detail

/// Batches of a dataset's samples, loaded on worker threads and delivered in order. The batches depend on the seed
/// and the epoch, never on the number of workers. Workers share the dataset and `Collate`, and call them concurrently.
template <class Dataset, class Collate = DefaultCollate>
class DataLoader {
  static_assert(IndexedDataset<Dataset>,
                "fulmen: this is no dataset. Give it size(), and get(index, generator), get(index) or operator[]. For "
                "tensors in memory use TensorLoader.");

 public:
  /// Takes over `dataset`, or borrows it through `std::ref`. `collate` makes a batch from a `std::vector` of samples.
  explicit DataLoader(Dataset dataset, DataLoaderOptions options = {}, Collate collate = {})
      : dataset_{detail::share_dataset(std::move(dataset))},
        collate_{std::make_shared<const Collate>(std::move(collate))},
        options_{std::move(options)} {
    detail::validate(options_, samples());
    const bool is_random = options_.shuffle || !options_.weights.empty() || detail::DrawsSamples<Held>;
    if (!options_.seed && is_random) salts_ = detail::FitSalts::varying();
    if (!options_.seed) options_.seed = is_random ? detail::draw_seed() : 0;
    if (options_.pin_memory && detail::visible_gpus() == 0) {
      warn("[DataLoader] pin_memory has no effect without a CUDA device.");
      options_.pin_memory = false;
    }
  }

  /// The batches of one pass, as a sized range that may outlive the loader. Destroying it waits for its workers.
  [[nodiscard]] auto batches(const Pass& pass) const {
    detail::validate_pass("DataLoader", pass);
    const std::uint64_t epoch_seed = detail::seed_of_epoch(pass, seed());
    detail::BatchMaker<Held, Collate> make{.dataset = dataset_,
                                           .collate = collate_,
                                           .rows = order(epoch_seed, pass),
                                           .batch_size = options_.batch_size,
                                           .seed = epoch_seed,
                                           .pin_memory = options_.pin_memory};
    const std::int64_t count = detail::count_batches(make.rows.size(), options_.batch_size, options_.drop_last);
    detail::PrefetchCursor cursor{
        std::move(make), pass.first_batch, count, options_.num_workers, options_.num_workers * options_.prefetch_factor,
        threads_};
    return ranges::make_subrange(ranges::basic_iterator<decltype(cursor)>{std::move(cursor)}, end());
  }

  /// Starts the next epoch, for use as a plain range.
  [[nodiscard]] auto begin() const { return batches({.epoch = next_epoch_++}).begin(); }
  /// The end of any epoch.
  [[nodiscard]] ranges::default_sentinel_t end() const { return {}; }

  /// The number of batches in an epoch.
  [[nodiscard]] std::size_t size() const {
    return static_cast<std::size_t>(
        detail::count_batches(options_.num_samples.value_or(samples()), options_.batch_size, options_.drop_last));
  }
  /// The seed of the order and of the samples' generators.
  [[nodiscard]] std::uint64_t seed() const { return *options_.seed; }
  /// The trainer asks this once for each fit, and mixes it into the seed unless it is 0, as it is at first.
  [[nodiscard]] std::uint64_t salt_for_fit() const { return salts_.next(); }

  /// The options in use.
  [[nodiscard]] const DataLoaderOptions& options() const { return options_; }

 private:
  using Held = detail::DatasetIn<Dataset>;

  [[nodiscard]] std::int64_t samples() const { return detail::size_of_dataset("DataLoader", *dataset_); }

  [[nodiscard]] detail::RowOrder order(std::uint64_t epoch_seed, const Pass& pass) const {
    if (options_.weights.empty()) return detail::order_rows(samples(), options_.shuffle, epoch_seed, pass);
    detail::validate(options_, samples());  // a borrowed dataset may have changed its size
    const std::int64_t draws = options_.num_samples.value_or(samples());
    return {draws, pass, detail::sample_weighted_rows(options_.weights, draws, options_.replacement, epoch_seed)};
  }

  std::shared_ptr<Held> dataset_;
  std::shared_ptr<const Collate> collate_;
  DataLoaderOptions options_;
  std::shared_ptr<detail::WorkerThreads> threads_ = std::make_shared<detail::WorkerThreads>();
  detail::FitSalts salts_;
  mutable std::int64_t next_epoch_ = 0;
};

}  // namespace fulmen

#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/GradMode.h>
#include <range/v3/iterator/default_sentinel.hpp>

#include <fulmen/data/batch_cursor.hpp>
#include <fulmen/data/collate.hpp>
#include <fulmen/data/dataset.hpp>
#include <fulmen/data/pass.hpp>
#include <fulmen/data/prefetcher.hpp>
#include <fulmen/data/sampler.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/tensor/random.hpp>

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

RowOrder order_samples(const DataLoaderOptions& options, std::int64_t samples, std::uint64_t seed, const Pass& pass);

/// Makes any batch of one pass over a dataset, on any thread, always with the same result.
template <class Dataset, class Collate>
struct BatchMaker {
  std::shared_ptr<Dataset> dataset;
  std::shared_ptr<const Collate> collate;
  RowOrder rows;
  std::int64_t batch_size;
  std::uint64_t seed;
  bool pin_memory;
  std::optional<c10::Stream> stream = stream_of_this_thread();  ///< A new thread would work on the first GPU.

  auto operator()(std::int64_t number) const {
    const c10::AutoGradMode no_grad{false};
    const c10::OptionalStreamGuard as_the_reader{stream};
    auto batch = load(rows.batch<std::size_t>(number, batch_size), number * batch_size);
    if (pin_memory)
      for_each_tensor(batch, [](at::Tensor& tensor) { tensor = tensor.is_cpu() ? tensor.pin_memory() : tensor; });
    return batch;
  }

 private:
  auto load(const std::vector<std::size_t>& indices, std::int64_t first) const
    requires HasSamples<Dataset>
  {
    at::Generator generator = DrawsSamples<Dataset> ? at::detail::createCPUGenerator() : at::Generator{};
    std::vector<decltype(get_sample(*dataset, 0, generator))> samples;
    samples.reserve(indices.size());
    for (const std::size_t index : indices) {
      if constexpr (DrawsSamples<Dataset>) {
        // By its place in the epoch over all ranks, so that a sample which is drawn twice is augmented in two ways.
        const std::int64_t place = rows.place_of(first + std::ssize(samples));
        generator.set_current_seed(mix_seed(seed, static_cast<std::uint64_t>(place)));
      }
      try {
        samples.push_back(get_sample(*dataset, index, generator));
      } catch (...) {
        blame_samples({index});
      }
    }
    try {
      return (*collate)(std::move(samples));
    } catch (...) {
      blame_samples(indices);
    }
  }

  auto load(const std::vector<std::size_t>& indices, std::int64_t /*first*/) const
    requires(!HasSamples<Dataset>)
  {
    try {
      if constexpr (Specializes<decltype(dataset->get_batch(indices)), std::vector>) {
        return (*collate)(dataset->get_batch(indices));
      } else {
        return dataset->get_batch(indices);  // the dataset collates, as LibTorch's Stack does
      }
    } catch (...) {
      blame_samples(indices);
    }
  }
};

}  // namespace detail

/// Batches of a dataset's samples, loaded on worker threads. They come in order, and depend on the seed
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
    salts_ = detail::FitSalts::settle(options_.seed, is_random);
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
                                           .rows = detail::order_samples(options_, samples(), epoch_seed, pass),
                                           .batch_size = options_.batch_size,
                                           .seed = epoch_seed,
                                           .pin_memory = options_.pin_memory};
    const std::int64_t count = detail::count_batches(make.rows.size(), options_.batch_size, options_.drop_last);
    const std::int64_t depth = options_.num_workers * options_.prefetch_factor;
    return detail::batch_range(
        detail::PrefetchCursor{std::move(make), pass.first_batch, count, options_.num_workers, depth, threads_});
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
  /// A number that the trainer mixes into the seed, to give each fit another order. 0, as at first, changes nothing.
  [[nodiscard]] std::uint64_t salt_for_fit() const { return salts_.next(); }

  /// The options in use.
  [[nodiscard]] const DataLoaderOptions& options() const { return options_; }

 private:
  using Held = detail::DatasetIn<Dataset>;

  [[nodiscard]] std::int64_t samples() const { return detail::size_of_dataset("DataLoader", *dataset_); }

  std::shared_ptr<Held> dataset_;
  std::shared_ptr<const Collate> collate_;
  DataLoaderOptions options_;
  std::shared_ptr<detail::WorkerThreads> threads_ = std::make_shared<detail::WorkerThreads>();
  detail::FitSalts salts_;
  mutable std::int64_t next_epoch_ = 0;
};

}  // namespace fulmen

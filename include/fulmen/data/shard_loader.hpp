#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <range/v3/iterator/default_sentinel.hpp>

#include <fulmen/base/checks.hpp>
#include <fulmen/data/batch_cursor.hpp>
#include <fulmen/data/pass.hpp>
#include <fulmen/data/sampler.hpp>
#include <fulmen/data/shard_epoch.hpp>

namespace fulmen {

// [shard-options]
/// How a `ShardLoader` makes batches.
struct ShardLoaderOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count batch_size = 1;                 ///< Rows per batch, on each rank.
  bool drop_last = false;               ///< Leaves out a short last batch.
  Count files_at_once = 4;              ///< The files that a shuffle holds in memory, and mixes the rows of.
  std::optional<std::uint64_t> seed{};  ///< Of the shuffle. By default it is drawn from LibTorch's generator.
  bool shuffle = false;                 ///< Takes the files, and their rows, in a new order each epoch.
};
// [/shard-options]

/// Batches from files that together need not fit in memory. `load(path)` gives one file's rows, as a tensor or any
/// nesting of tensors, and the same ones each time.
template <class Load>
class ShardLoader {
  static_assert(std::invocable<const Load&, const std::filesystem::path&>,
                "fulmen: a ShardLoader takes its files, then a function that reads one, as in `[](const auto& path) { "
                "return read_npy(path); }`.");

 public:
  /// Loads each file once, to count its rows and to check that all fit together.
  ShardLoader(std::vector<std::filesystem::path> files, Load load, ShardLoaderOptions options = {})
      : options_{options} {
    detail::OptionChecks{"ShardLoader"}.at_least("batch_size", options.batch_size, 1);
    detail::OptionChecks{"ShardLoader"}.at_least("files_at_once", options.files_at_once, 1);
    files_ = std::make_shared<const detail::ShardFiles<Load>>(std::move(files), std::move(load));
    salts_ = detail::FitSalts::settle(options_.seed, options.shuffle);
  }

  /// The batches of one pass, as a sized range that may outlive the loader.
  [[nodiscard]] auto batches(const Pass& pass) const {
    detail::validate_pass("ShardLoader", pass);
    const std::uint64_t epoch_seed = detail::seed_of_epoch(pass, seed());
    detail::RowOrder places{files_->total_rows(), pass};
    const std::int64_t count = detail::count_batches(places.size(), options_.batch_size, options_.drop_last);
    detail::ShardEpoch<Load> epoch{files_, std::move(places), options_.batch_size,
                                   options_.shuffle ? std::optional{epoch_seed} : std::nullopt, options_.files_at_once};
    return detail::batch_range(detail::BatchCursor{std::move(epoch), pass.first_batch, count});
  }

  /// Starts the next epoch, for use as a plain range.
  [[nodiscard]] auto begin() const { return batches({.epoch = next_epoch_++}).begin(); }
  /// The end of any epoch.
  [[nodiscard]] ranges::default_sentinel_t end() const { return {}; }

  /// The number of batches in an epoch.
  [[nodiscard]] std::size_t size() const {
    return static_cast<std::size_t>(
        detail::count_batches(files_->total_rows(), options_.batch_size, options_.drop_last));
  }
  /// The seed of the shuffle.
  [[nodiscard]] std::uint64_t seed() const { return *options_.seed; }
  /// A number that the trainer mixes into the seed, to give each fit another order. 0, as at first, changes nothing.
  [[nodiscard]] std::uint64_t salt_for_fit() const { return salts_.next(); }

  /// The options in use.
  [[nodiscard]] const ShardLoaderOptions& options() const { return options_; }

 private:
  std::shared_ptr<const detail::ShardFiles<Load>> files_;
  ShardLoaderOptions options_;
  detail::FitSalts salts_;
  mutable std::int64_t next_epoch_ = 0;
};

}  // namespace fulmen

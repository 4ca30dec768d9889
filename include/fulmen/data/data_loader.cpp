#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <random>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/data/data_loader.hpp>

namespace fulmen::detail {

namespace {

void validate_weights(const std::vector<double>& weights, std::int64_t rows, std::int64_t draws, bool replacement) {
  if (std::ssize(weights) != rows)
    misconfigured("[DataLoader] weights must have one entry for each of the {} samples, got {}.", rows, weights.size());
  for (const double weight : weights) {
    if (!std::isfinite(weight) || weight < 0)
      misconfigured("[DataLoader] weights must be finite and at least 0, got {}.", weight);
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (!std::isnormal(total)) misconfigured("[DataLoader] weights must have a positive, finite sum, got {}.", total);
  const auto possible = std::ranges::count_if(weights, [](double weight) { return weight > 0; });
  if (!replacement && draws > possible) {
    misconfigured("[DataLoader] without replacement, num_samples must be at most the {} positive weights, got {}.",
                  possible, draws);
  }
}

/// Rows drawn with chances in proportion to their weights.
Rows sample_weighted_rows(const std::vector<double>& weights, std::int64_t draws, bool replacement,
                          std::uint64_t seed) {
  std::mt19937_64 generator{seed};
  // In (0, 1]. The standard's distributions differ between libraries, and a checkpoint must resume under any.
  const auto uniform = [&] { return static_cast<double>((generator() >> 11U) + 1) * 0x1p-53; };
  std::vector<double> keys(weights.size());
  if (replacement) {
    std::partial_sum(weights.begin(), weights.end(), keys.begin());
    Rows rows(static_cast<std::size_t>(draws));
    for (std::int64_t& row : rows) row = std::ranges::lower_bound(keys, uniform() * keys.back()) - keys.begin();
    return rows;
  }
  // A race of exponential clocks, whose rates are the weights, ends in the order of draws without replacement.
  std::ranges::transform(weights, keys.begin(), [&](double weight) {
    return weight > 0 ? std::log(-std::log(uniform())) - std::log(weight) : HUGE_VAL;
  });
  Rows rows = sample_rows(std::ssize(weights), /*shuffle=*/false, seed);
  std::ranges::stable_sort(rows, {}, [&](std::int64_t row) { return keys[static_cast<std::size_t>(row)]; });
  rows.resize(static_cast<std::size_t>(draws));
  return rows;
}

}  // namespace

void validate(const DataLoaderOptions& options, std::int64_t samples) {
  const OptionChecks check{"DataLoader"};
  constexpr std::int64_t plenty = std::int64_t{1} << 40;
  check.within("batch_size", options.batch_size, 1, plenty);
  check.within("num_samples", options.num_samples, 1, plenty);
  check.within("num_workers", options.num_workers, 0, 1024);
  check.within("prefetch_factor", options.prefetch_factor, 1, plenty);
  if (!options.weights.empty()) {
    validate_weights(options.weights, samples, options.num_samples.value_or(samples), options.replacement);
  } else if (options.num_samples) {
    misconfigured(
        "[DataLoader] num_samples needs weights. To shorten an epoch, set the trainer's limit_train_batches.");
  }
}

RowOrder order_samples(const DataLoaderOptions& options, std::int64_t samples, std::uint64_t seed, const Pass& pass) {
  if (options.weights.empty()) return order_rows(samples, options.shuffle, seed, pass);
  validate(options, samples);  // a borrowed dataset may have changed its size
  const std::int64_t draws = options.num_samples.value_or(samples);
  return {draws, pass, sample_weighted_rows(options.weights, draws, options.replacement, seed)};
}

}  // namespace fulmen::detail

#include <fulmen/base/checks.hpp>
#include <fulmen/data/data_loader.hpp>

namespace fulmen::detail {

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

}  // namespace fulmen::detail

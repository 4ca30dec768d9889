#include <fulmen/run/training_data.hpp>

namespace fulmen::detail {

EpochRows EpochRows::from(const State& state) {
  constexpr std::int64_t most = std::int64_t{1} << 40;
  const auto count = [&](const char* key) {
    return state.at(key).is_none() ? std::nullopt : std::optional{saved_count(state, key, most)};
  };
  return {
      .per_batch = count("per_batch"), .skipped = count("skipped").value_or(0), .seen = count("seen"), .pending = {}};
}

void TrainingData::load(std::optional<std::uint64_t> seed, Seeds validation_seeds, State random_at_epoch_start,
                        std::optional<std::int64_t> batches) {
  saved_batches_ = batches;
  seed_ = seed;
  validation_seeds_ = std::move(validation_seeds);
  random_at_epoch_start_ = std::move(random_at_epoch_start);
}

Seeds TrainingData::offer_validation_seeds(Seeds own, bool resumed) {
  if (!resumed || validation_seeds_.size() != own.size()) validation_seeds_ = own;
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (!own[i] || !validation_seeds_[i]) validation_seeds_[i] = own[i];
    own[i] = own[i] == validation_seeds_[i] ? std::nullopt : validation_seeds_[i];
  }
  return own;
}

}  // namespace fulmen::detail

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <fulmen/tensor/state.hpp>

namespace fulmen {

class RunContext;

namespace detail {

/// One for each of several loaders, which is empty if that loader has none or is to keep its own.
using Seeds = std::vector<std::optional<std::uint64_t>>;

/// What a run knows of its training data: how long an epoch is, and what it takes to read one again in the same order.
class TrainingData {
 public:
  /// Calls `set_batches`, or throws if it is too early to know them.
  using Measure = void (*)(RunContext&);

  /// The batches of an epoch, if they are known.
  [[nodiscard]] std::optional<std::int64_t> batches() const { return batches_; }

  /// `measure` can tell better, at the cost of asking a hook for the data.
  void set_batches(std::optional<std::int64_t> batches, Measure measure = nullptr) {
    batches_ = batches;
    measure_ = measure;
  }

  void measure(RunContext& run) const {
    if (measure_ != nullptr) measure_(run);
  }

  [[nodiscard]] std::optional<std::uint64_t> seed() const { return seed_; }

  /// A checkpoint's seed wins over the loader's own.
  void offer_seed(std::uint64_t seed, bool resumed) {
    if (!seed_ || !resumed) seed_ = seed;
  }

  [[nodiscard]] const Seeds& validation_seeds() const { return validation_seeds_; }

  /// Returns the seeds of a checkpoint that must take the place of the validation loaders' `own`.
  Seeds offer_validation_seeds(Seeds own, bool resumed) {
    if (!resumed || validation_seeds_.size() != own.size()) validation_seeds_ = own;
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (!own[i] || !validation_seeds_[i]) validation_seeds_[i] = own[i];
      own[i] = own[i] == validation_seeds_[i] ? std::nullopt : validation_seeds_[i];
    }
    return own;
  }

  /// The random state from which a source that cannot seek began the epoch.
  [[nodiscard]] const State& random_at_epoch_start() const { return random_at_epoch_start_; }
  void start_pass(State random) { random_at_epoch_start_ = std::move(random); }
  void end_epoch() { random_at_epoch_start_ = {}; }

  /// True the first time that such a source is read again.
  bool take_first_rereading() { return !std::exchange(reread_, true); }

  /// Whether a fit has validation data, if there is a fit.
  [[nodiscard]] std::optional<bool> has_validation() const { return has_validation_; }
  void set_has_validation(bool has) { has_validation_ = has; }

  /// The length that the resumed epoch had, once.
  std::optional<std::int64_t> take_saved_batches() { return std::exchange(saved_batches_, std::nullopt); }

  void load(std::optional<std::uint64_t> seed, Seeds validation_seeds, State random_at_epoch_start,
            std::optional<std::int64_t> batches) {
    saved_batches_ = batches;
    seed_ = seed;
    validation_seeds_ = std::move(validation_seeds);
    random_at_epoch_start_ = std::move(random_at_epoch_start);
  }

 private:
  std::optional<std::int64_t> batches_;
  std::optional<std::int64_t> saved_batches_;
  std::optional<bool> has_validation_;
  Measure measure_ = nullptr;
  std::optional<std::uint64_t> seed_;
  Seeds validation_seeds_;
  State random_at_epoch_start_;
  bool reread_ = false;
};

}  // namespace detail
}  // namespace fulmen

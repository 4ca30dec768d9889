#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include <fulmen/tensor/random.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

class RunContext;

namespace detail {

/// One for each of several loaders, which is empty if that loader has none or is to keep its own.
using Seeds = std::vector<std::optional<std::uint64_t>>;

struct EpochRows {
  std::optional<std::int64_t> per_batch;  ///< Of all ranks, if the data can begin at any row.
  std::int64_t skipped = 0;               ///< The rows before batch 0.
  std::optional<std::int64_t> seen = 0;   ///< In this rank's finished batches, if all had a size.
  std::optional<std::int64_t> pending;    ///< In the batch that is under way.

  void count_batch() {
    seen = seen && pending ? std::optional{*seen + *pending} : std::nullopt;
    pending.reset();
  }

  [[nodiscard]] State state() const { return {{"per_batch", per_batch}, {"skipped", skipped}, {"seen", seen}}; }

  static EpochRows from(const State& state);
};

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
    if (!seed_ || !resumed) seed_ = salt_.value_or(0) == 0 ? seed : mix_seed(seed, *salt_);
  }

  /// What sets this run's order apart from that of earlier fits on the same loader.
  [[nodiscard]] bool has_salt() const { return salt_.has_value(); }
  void set_salt(std::uint64_t salt) { salt_ = salt; }

  /// The epoch in rows, by which a resumed run finds its place among other batches.
  [[nodiscard]] EpochRows& rows() { return rows_; }

  [[nodiscard]] const Seeds& validation_seeds() const { return validation_seeds_; }

  /// Returns the seeds of a checkpoint that must take the place of the validation loaders' `own`.
  Seeds offer_validation_seeds(Seeds own, bool resumed);

  /// The random state from which a source that cannot seek began the epoch.
  [[nodiscard]] const State& random_at_epoch_start() const { return random_at_epoch_start_; }
  void start_pass(State random) { random_at_epoch_start_ = std::move(random); }
  void end_epoch() {
    random_at_epoch_start_ = {};
    rows_.skipped = 0;
    rows_.seen = 0;
  }

  /// True the first time that such a source is read again.
  bool take_first_rereading() { return !std::exchange(reread_, true); }

  /// Whether a fit has validation data, if there is a fit.
  [[nodiscard]] std::optional<bool> has_validation() const { return has_validation_; }
  void set_has_validation(bool has) { has_validation_ = has; }

  /// The length of the epoch in which the run counts its batches.
  [[nodiscard]] std::optional<std::int64_t> counted_batches() const {
    return saved_batches_ ? saved_batches_ : batches_;
  }

  /// The length that the resumed epoch had, once.
  std::optional<std::int64_t> take_saved_batches() { return std::exchange(saved_batches_, std::nullopt); }

  void load(std::optional<std::uint64_t> seed, Seeds validation_seeds, State random_at_epoch_start,
            std::optional<std::int64_t> batches);

 private:
  std::optional<std::int64_t> batches_;
  std::optional<std::int64_t> saved_batches_;
  std::optional<bool> has_validation_;
  Measure measure_ = nullptr;
  std::optional<std::uint64_t> seed_;
  std::optional<std::uint64_t> salt_;
  EpochRows rows_;
  Seeds validation_seeds_;
  State random_at_epoch_start_;
  bool reread_ = false;
};

}  // namespace detail
}  // namespace fulmen

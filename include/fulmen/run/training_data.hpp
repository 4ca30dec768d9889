#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <fulmen/tensor/random.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

class RunContext;

namespace detail {

/// A seed for each of several loaders. It is empty if that loader has none, or is to keep its own.
using Seeds = std::vector<std::optional<std::uint64_t>>;

/// An epoch's progress in rows, by which a resumed run finds its place after a change of batch size.
struct EpochRows {
  std::optional<std::int64_t> per_batch;  ///< Of all ranks, if the data can begin at any row.
  std::int64_t skipped = 0;               ///< The rows before batch 0.
  std::optional<std::int64_t> seen = 0;   ///< In this rank's finished batches, if all had a size.
  std::optional<std::int64_t> pending;    ///< In the batch that is under way.

  void count_batch() {
    seen = seen && pending ? std::optional{*seen + *pending} : std::nullopt;
    pending.reset();
  }
};

/// What a run knows of its training data: how long an epoch is, and what it takes to read one again in the same order.
struct TrainingData {
  /// Asks a hook for the data and calls `set_batches`, or throws if it is too early for that.
  using Measure = void (*)(RunContext&);

  std::optional<std::int64_t> batches;        ///< The length of an epoch, if it is known.
  Measure measure = nullptr;                  ///< If set, it can find a better value for `batches`.
  std::optional<std::int64_t> saved_batches;  ///< The length in the checkpoint, until the resumed epoch is recounted.
  std::optional<bool> has_validation;         ///< Empty until a fit has its data.
  std::optional<std::uint64_t> seed;          ///< Of the training loader's shuffle.
  std::optional<std::uint64_t> salt;  ///< Sets this run's order apart from that of earlier fits on the same loader.
  Seeds validation_seeds;
  EpochRows rows;
  State random_at_epoch_start;  ///< The random state from which a source that cannot seek began the epoch.
  bool warned_of_rereading = false;

  void set_batches(std::optional<std::int64_t> known, Measure better = nullptr) {
    batches = known;
    measure = better;
  }

  /// A checkpoint's seed wins over the loader's own.
  void offer_seed(std::uint64_t own, bool resumed) {
    if (!seed || !resumed) seed = salt.value_or(0) == 0 ? own : mix_seed(own, *salt);
  }

  void end_epoch() {
    random_at_epoch_start = {};
    rows.skipped = 0;
    rows.seen = 0;
  }
};

}  // namespace detail

}  // namespace fulmen

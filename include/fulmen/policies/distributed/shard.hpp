#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulmen/comm/collectives.hpp>
#include <fulmen/data/source.hpp>
#include <fulmen/policies/distributed/turns.hpp>

namespace fulmen::detail {

struct ShardRules {
  std::string_view owner;  ///< The strategy, for errors.
  bool divides = true;     ///< All ranks hold the whole data. Otherwise each holds its own part.
  bool pads = false;       ///< Rows are repeated until they divide evenly.
  bool lockstep = false;   ///< All ranks must take equally many batches.
  /// Only so many batches of the whole data count. They are dealt out whole, so any number of ranks sees the same rows.
  std::optional<std::int64_t> limit{};
  bool joins_outputs = false;  ///< Batches are dealt out whole, and each rank gets the outputs of all.
};

/// One rank's share of a source: every n-th row if it can seek, and every n-th batch if not. Constructing it is a
/// collective call.
template <class Source, Communicator C>
class Shard {
  static constexpr bool seeks = SeekableSource<Source>;
  using Range = decltype(open_pass(std::declval<Source&>(), {}));
  static constexpr bool sized = requires(std::remove_reference_t<Range>& range) { std::size(range); };

 public:
  static constexpr bool in_fixed_order = InFixedOrder<Source>;
  static constexpr bool keeps_its_position = KeepsItsPosition<Source>;

  Shard(Source& source, C& communicator, ShardRules rules)
      : source_{&source}, communicator_{&communicator}, rules_{rules} {
    if (rules.divides && seeks && !is_limited() && (!rules.joins_outputs || RowLoader<Source>)) {
      pass_ = {.pad = rules.pads,
               .rank = communicator.rank(),
               .rows_per_turn = rules.joins_outputs ? batch_rows_of(source).value_or(1) : 1,
               .world_size = communicator.size()};
    } else if (rules.divides) {
      turns_ = {.turn = communicator.rank(), .round = communicator.size()};
    }
    turns_.votes = rules.lockstep && !sized;
    turns_.warns = communicator.rank() == 0;
    if constexpr (seeks) pass_.seed = source.seed();
    measure();
  }

  /// Tells the trainer not to apply its limit again.
  [[nodiscard]] bool is_limited() const { return sized && rules_.limit; }

  /// The rows of the whole data that one batch of each rank makes, if a pass can begin at any row.
  [[nodiscard]] std::optional<std::int64_t> rows_of_all_ranks() const {
    const auto own = batch_rows_of(*source_);
    return own ? std::optional{*own * pass_.world_size} : std::nullopt;
  }

  /// Whether the ranks' batches, taken in turn, are those of the whole data, and their outputs are to be joined so.
  [[nodiscard]] bool joins_outputs() const {
    return rules_.joins_outputs && rules_.divides && communicator_->size() > 1;
  }

  /// In training this is a collective call, since a source may have grown or shrunk since the last epoch.
  [[nodiscard]] std::size_t size()
    requires sized
  {
    if (rules_.lockstep) measure();
    return static_cast<std::size_t>(batches_);
  }

  [[nodiscard]] std::uint64_t seed() const
    requires seeks
  {
    return *pass_.seed;
  }

  [[nodiscard]] Turns<Range, C> batches(const Pass& asked) const
    requires seeks
  {
    Pass pass = pass_;
    pass.epoch = asked.epoch;
    pass.first_batch = asked.first_batch;
    pass.skipped_rows = asked.skipped_rows;
    if (asked.seed) pass.seed = asked.seed;
    if (uneven_) turns_.warn_of_leftovers();
    return {[&]() -> Range { return open_pass(*source_, pass); }, *communicator_, turns_};
  }

  [[nodiscard]] auto begin()
    requires(!seeks)
  {
    if (uneven_) turns_.warn_of_leftovers();
    open_.reset();  // first, since LibTorch's loader allows one pass at a time
    open_ = std::make_unique<Turns<Range, C>>([this]() -> Range { return *source_; }, *communicator_, turns_);
    return open_->begin();
  }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  void measure() {
    if constexpr (sized) {
      auto&& range = open_pass(*source_, pass_);
      batches_ = (rules_.limit.value_or(static_cast<std::int64_t>(std::size(range))) + turns_.round - 1 - turns_.turn) /
                 turns_.round;
    }
    agree();
  }

  /// Ranks that divide the data must shuffle it alike, so they all take rank 0's seed.
  void agree() {
    const std::vector<State> ranks =
        all_gather_states(*communicator_, {{"whole", length_of(*source_)}, {"own", batches_}, {"seed", pass_.seed}});
    if (rules_.divides) pass_.seed = ranks.front().at("seed").as<std::optional<std::uint64_t>>();
    const auto whole = [](const State& rank) { return rank.at("whole").as<std::optional<std::int64_t>>().value_or(0); };
    const auto own = [](const State& rank) { return rank.at("own").as<std::int64_t>(); };
    for (const State& rank : ranks) {
      if (!rules_.divides || whole(rank) == whole(ranks.front())) continue;
      misconfigured(
          "[{}] the data has {} batches on rank 0 and {} on another. Give all ranks the whole data, or set "
          "shard_{}_data = false if each has its own part.",
          rules_.owner, whole(ranks.front()), whole(rank), rules_.lockstep ? "training" : "evaluation");
    }
    if (!rules_.lockstep) return;
    const auto [shortest, longest] = std::ranges::minmax(ranks, {}, own);
    batches_ = own(shortest);
    uneven_ = own(longest) > batches_;
  }

  Source* source_;
  C* communicator_;
  ShardRules rules_;
  Pass pass_;
  mutable TurnRules turns_;
  std::int64_t batches_ = 0;
  bool uneven_ = false;
  std::unique_ptr<Turns<Range, C>> open_;
};

}  // namespace fulmen::detail

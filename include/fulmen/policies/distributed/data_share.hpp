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

#include <ATen/ops/full.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/comm/collectives.hpp>
#include <fulmen/comm/communicator.hpp>
#include <fulmen/data/cursor.hpp>
#include <fulmen/data/source.hpp>

namespace fulmen::detail {

/// How one rank reads a range of batches.
struct TurnRules {
  int turn = 0;        ///< It takes this batch of each round,
  int round = 1;       ///< of this many.
  bool votes = false;  ///< The ranks end together, as soon as one has no batch.
  bool warns = false;  ///< It has yet to say that batches were left out.

  void warn_of_leftovers() {
    if (!std::exchange(warns, false)) return;
    warn(
        "the training data gives the ranks unequal numbers of batches, so each epoch ends with the shortest and leaves "
        "the rest out. fulmen's loaders divide their rows evenly.");
  }
};

/// One pass over a rank's batches: every n-th of a range, or all that it has. `Range` may be a reference.
template <class Range, Communicator C>
class Turns {
  using Source = Cursor<std::remove_reference_t<Range>>;

  struct Iterator {
    using value_type = typename Source::Batch;
    using difference_type = std::ptrdiff_t;

    value_type& operator*() const { return *turns->batch_; }
    Iterator& operator++() {
      turns->fetch();
      return *this;
    }
    bool operator==(std::default_sentinel_t /*end*/) const { return !turns->batch_; }

    Turns* turns;
  };

 public:
  template <class Open>
  Turns(Open open, C& communicator, TurnRules& rules) : range_(open()), communicator_{communicator}, rules_{rules} {}

  [[nodiscard]] Iterator begin() { return ++Iterator{this}; }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  /// Reads the round to its end, so that a stream stands at the same place on every rank whenever an epoch stops.
  void fetch() {
    batch_.reset();
    for (int turn = 0; turn < rules_.round; ++turn) {
      if (turn != rules_.turn) {
        cursor_.advance();
      } else if (auto batch = cursor_.next()) {
        batch_.emplace(*std::move(batch));
      }
    }
    if (!rules_.votes) return;
    const at::Tensor votes = at::full({}, batch_ ? 1 : 0, at::kLong);
    communicator_.all_reduce(votes, ReduceOp::sum);
    const auto with_batch = votes.item<std::int64_t>();
    if (with_batch == communicator_.size()) return;
    if (with_batch > 0) rules_.warn_of_leftovers();
    batch_.reset();
  }

  Range range_;
  Source cursor_{range_};
  std::optional<typename Source::Batch> batch_;
  C& communicator_;
  TurnRules& rules_;
};

struct ShareRules {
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
class DataShare {
  static constexpr bool seeks = SeekableSource<Source>;
  using Range = decltype(open_pass(std::declval<Source&>(), {}));
  static constexpr bool sized = requires(std::remove_reference_t<Range>& range) { std::size(range); };

 public:
  static constexpr bool in_fixed_order = InFixedOrder<Source>;
  static constexpr bool keeps_its_position = KeepsItsPosition<Source>;

  DataShare(Source& source, C& communicator, ShareRules rules)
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
  ShareRules rules_;
  Pass pass_;
  mutable TurnRules turns_;
  std::int64_t batches_ = 0;
  bool uneven_ = false;
  std::unique_ptr<Turns<Range, C>> open_;
};

}  // namespace fulmen::detail

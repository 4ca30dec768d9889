#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fulmen/data/pass.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail {

using Rows = std::vector<std::int64_t>;

/// All rows in order, or shuffled by a private generator.
Rows sample_rows(std::int64_t count, bool shuffle, std::uint64_t seed);

/// The rows that fall to a pass's rank. Rows that come in their own order take no memory.
class RowOrder {
 public:
  /// The rows from 0 to below `count`, or the rows that `order` lists.
  RowOrder(std::int64_t count, const Pass& pass, Rows order = {})
      : order_{std::move(order)},
        count_{count},
        turn_{pass.rows_per_turn},
        round_{turn_ * pass.world_size},
        first_{pass.skipped_rows + (turn_ * pass.rank)} {
    const std::int64_t left = std::max<std::int64_t>(0, count - pass.skipped_rows);
    const std::int64_t last_turn = (left % round_) - (pass.pad ? 0 : turn_ * pass.rank);
    size_ = (left / round_ * turn_) + std::clamp<std::int64_t>(last_turn, 0, turn_);
  }

  [[nodiscard]] std::int64_t size() const { return size_; }

  /// Where one of this rank's rows stands in the epoch of all ranks.
  [[nodiscard]] std::int64_t place_of(std::int64_t own) const {
    return first_ + (turn_ == 1 ? own * round_ : (own / turn_ * round_) + (own % turn_));
  }

  /// The rows of one batch.
  template <class Row = std::int64_t>
  [[nodiscard]] std::vector<Row> batch(std::int64_t index, std::int64_t batch_size) const;

 private:
  Rows order_;
  std::int64_t count_;
  std::int64_t turn_;   ///< The rows that a rank takes at a time.
  std::int64_t round_;  ///< One turn of every rank.
  std::int64_t first_;
  std::int64_t size_ = 0;
};

template <class Row>
std::vector<Row> RowOrder::batch(std::int64_t index, std::int64_t batch_size) const {
  std::vector<Row> rows(static_cast<std::size_t>(std::min(batch_size, size_ - (index * batch_size))));
  for (std::int64_t own = index * batch_size; Row& row : rows) {
    const std::int64_t place = place_of(own++);
    const std::int64_t wrapped = place < count_ ? place : place % count_;  // padding repeats the first rows
    row = static_cast<Row>(order_.empty() ? wrapped : order_[static_cast<std::size_t>(wrapped)]);
  }
  return rows;
}

extern template Rows RowOrder::batch(std::int64_t index, std::int64_t batch_size) const;

/// The seed that orders a pass's rows. It is the same on all ranks.
inline std::uint64_t seed_of_epoch(const Pass& pass, std::uint64_t loader_seed) {
  return mix_seed(pass.seed.value_or(loader_seed), static_cast<std::uint64_t>(pass.epoch));
}

RowOrder order_rows(std::int64_t count, bool shuffle, std::uint64_t seed, const Pass& pass);

inline std::int64_t count_batches(std::int64_t rows, std::int64_t batch_size, bool drop_last) {
  return (rows / batch_size) + (!drop_last && rows % batch_size != 0 ? 1 : 0);
}

void validate_pass(std::string_view loader, const Pass& pass);

/// Gives each fit on one loader another order. `seed_everything` starts the sequence again, so that a fit can be
/// repeated. Copies of a loader count together.
class FitSalts {
 public:
  /// Fills in a loader's seed. If the seed was given, or nothing is random, every fit is as the first.
  static FitSalts settle(std::optional<std::uint64_t>& seed, bool is_random);

  /// What to mix into the loader's seed, or 0 for nothing.
  [[nodiscard]] std::uint64_t next() const;

 private:
  struct Count {
    std::mutex mutex;
    std::optional<std::uint64_t> first_seed;
    std::uint64_t seedings = 0;
    std::uint64_t fits = 0;
  };

  std::shared_ptr<Count> count_;
};

}  // namespace fulmen::detail

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <string_view>
#include <utility>
#include <vector>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/data/pass.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail {

using Rows = std::vector<std::int64_t>;

/// All rows in order, or shuffled by a private generator.
FULMEN_DETAIL_PREBUILT Rows sample_rows(std::int64_t count, bool shuffle, std::uint64_t seed) {
  Rows rows(static_cast<std::size_t>(count));
  std::iota(rows.begin(), rows.end(), 0);
  if (shuffle) {
    // Not std::shuffle, whose order differs between standard libraries: a checkpoint must resume under any.
    std::mt19937_64 generator{seed};
    for (std::size_t left = rows.size(); left > 1; --left) std::swap(rows[left - 1], rows[generator() % left]);
  }
  return rows;
}

/// The rows that fall to a pass's rank. Rows that come in their own order take no memory.
class RowOrder {
 public:
  RowOrder() = default;
  /// The rows from 0 to below `count`, or with `order` so many of that.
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
  void drop_short_batch(std::int64_t batch_size) { size_ -= size_ % batch_size; }

  /// Where one of this rank's rows stands in the epoch of all ranks.
  [[nodiscard]] std::int64_t place_of(std::int64_t own) const {
    return first_ + (turn_ == 1 ? own * round_ : (own / turn_ * round_) + (own % turn_));
  }

  /// The rows of one batch.
  template <class Row = std::int64_t>
  [[nodiscard]] std::vector<Row> batch(std::int64_t index, std::int64_t batch_size) const {
    std::vector<Row> rows(static_cast<std::size_t>(std::min(batch_size, size_ - (index * batch_size))));
    for (std::int64_t own = index * batch_size; Row& row : rows) {
      const std::int64_t place = place_of(own++);
      const std::int64_t wrapped = place < count_ ? place : place % count_;  // padding repeats the first rows
      row = static_cast<Row>(order_.empty() ? wrapped : order_[static_cast<std::size_t>(wrapped)]);
    }
    return rows;
  }

 private:
  Rows order_;
  std::int64_t count_ = 0;
  std::int64_t turn_ = 1;
  std::int64_t round_ = 1;
  std::int64_t first_ = 0;
  std::int64_t size_ = 0;
};

/// What orders a pass's rows. It is the same on all ranks.
inline std::uint64_t seed_of_epoch(const Pass& pass, std::uint64_t loader_seed) {
  return mix_seed(pass.seed.value_or(loader_seed), static_cast<std::uint64_t>(pass.epoch));
}

inline RowOrder order_rows(std::int64_t count, bool shuffle, std::uint64_t seed, const Pass& pass) {
  return {count, pass, shuffle ? sample_rows(count, shuffle, seed) : Rows{}};
}

inline std::int64_t count_batches(std::int64_t rows, std::int64_t batch_size, bool drop_last) {
  return (rows / batch_size) + (!drop_last && rows % batch_size != 0 ? 1 : 0);
}

FULMEN_DETAIL_PREBUILT void validate_pass(std::string_view loader, const Pass& pass) {
  OptionChecks{loader}.at_least("first_batch", pass.first_batch, 0);
  OptionChecks{loader}.within("rows_per_turn", pass.rows_per_turn, 1, std::int64_t{1} << 40);
  OptionChecks{loader}.at_least("skipped_rows", pass.skipped_rows, 0);
  if (pass.rank < 0 || pass.rank >= pass.world_size) {
    misconfigured("[{}] rank must be from 0 to below world_size ({}), got {}.", loader, pass.world_size, pass.rank);
  }
}

}  // namespace fulmen::detail

#include <numeric>
#include <random>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/data/sampler.hpp>

namespace fulmen::detail {

Rows sample_rows(std::int64_t count, bool shuffle, std::uint64_t seed) {
  Rows rows(static_cast<std::size_t>(count));
  std::iota(rows.begin(), rows.end(), 0);
  if (shuffle) {
    // Not std::shuffle, whose order differs between standard libraries: a checkpoint must resume under any.
    std::mt19937_64 generator{seed};
    for (std::size_t left = rows.size(); left > 1; --left) std::swap(rows[left - 1], rows[generator() % left]);
  }
  return rows;
}

void validate_pass(std::string_view loader, const Pass& pass) {
  OptionChecks{loader}.at_least("first_batch", pass.first_batch, 0);
  OptionChecks{loader}.within("rows_per_turn", pass.rows_per_turn, 1, std::int64_t{1} << 40);
  OptionChecks{loader}.at_least("skipped_rows", pass.skipped_rows, 0);
  if (pass.rank < 0 || pass.rank >= pass.world_size) {
    misconfigured("[{}] rank must be from 0 to below world_size ({}), got {}.", loader, pass.world_size, pass.rank);
  }
}

template Rows RowOrder::batch(std::int64_t index, std::int64_t batch_size) const;

RowOrder order_rows(std::int64_t count, bool shuffle, std::uint64_t seed, const Pass& pass) {
  return {count, pass, shuffle ? sample_rows(count, shuffle, seed) : Rows{}};
}

}  // namespace fulmen::detail

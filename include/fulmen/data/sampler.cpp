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

FitSalts FitSalts::settle(std::optional<std::uint64_t>& seed, bool is_random) {
  FitSalts salts;
  if (!seed && is_random) salts.count_ = std::make_shared<Count>();
  if (!seed) seed = is_random ? draw_seed() : 0;
  return salts;
}

std::uint64_t FitSalts::next() const {
  if (!count_) return 0;
  const std::scoped_lock lock{count_->mutex};
  const std::uint64_t seed = seeding.latest;
  if (!count_->first_seed) count_->first_seed = seed;
  if (const std::uint64_t calls = seeding.calls; std::exchange(count_->seedings, calls) != calls) count_->fits = 0;
  const std::uint64_t fit = count_->fits++;
  return fit == 0 && seed == count_->first_seed ? 0 : mix_seed(seed, fit);
}

}  // namespace fulmen::detail

#include <utility>

#include <fulmen/data/fit_salts.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail {

FitSalts FitSalts::varying() {
  FitSalts salts;
  salts.count_ = std::make_shared<Count>();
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

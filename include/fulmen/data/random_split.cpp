#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>
#include <string>

#include <fmt/ranges.h>

#include <fulmen/data/random_split.hpp>

namespace fulmen::detail {

namespace {

struct UnseededSplits {
  std::mutex mutex;
  std::map<std::string, std::pair<std::uint64_t, std::int64_t>> by_lengths;
} unseeded;

/// A split must be the same in every process of a run, and after a restart, or validation rows would be trained on.
std::uint64_t seed_for_split(std::int64_t rows, const std::vector<double>& lengths,
                             std::optional<std::uint64_t> given) {
  const std::string key = fmt::format("{}", lengths);
  const std::scoped_lock lock{unseeded.mutex};
  unseeded.by_lengths.erase(key);
  return given ? *given : (unseeded.by_lengths[key] = {is_seeded() ? draw_seed() : 0, rows}).first;
}

}  // namespace

State unseeded_splits() {
  const std::scoped_lock lock{unseeded.mutex};
  State all = State::Dict{};
  for (const auto& [lengths, split] : unseeded.by_lengths)
    all[lengths] = {{"seed", split.first}, {"rows", split.second}};
  return all;
}

void require_same_splits(const State& saved) {
  const State own = unseeded_splits();
  for (const auto& [lengths, split] : own.dict()) {
    const State* before = saved.find(lengths);
    if (before == nullptr) continue;
    const auto seed = before->at("seed").as<std::uint64_t>();
    const auto rows = before->at("rows").as<std::int64_t>();
    if (seed == split.at("seed").as<std::uint64_t>() && rows == split.at("rows").as<std::int64_t>()) continue;
    throw StateError{fmt::format(
        "random_split into {} has chosen other rows than in the saved run, so validation rows may have been "
        "trained on. For that run's split, give it the same {} rows and {{.seed = {}U}}. Any other .seed accepts a new "
        "split",
        lengths, rows, seed)};
  }
}

std::vector<Rows> split_rows(std::int64_t rows, std::vector<double> lengths, bool are_fractions,
                             std::optional<std::uint64_t> given) {
  const auto all = static_cast<double>(rows);
  const double sum = std::accumulate(lengths.begin(), lengths.end(), 0.0);
  if (!(std::abs(sum - (are_fractions ? 1 : all)) < 1e-9) || std::ranges::min(lengths) < 0) {
    misconfigured(
        "[random_split] lengths must be fractions that sum to 1, or counts that sum to the {} samples, and none below "
        "0; got {}.",
        rows, lengths);
  }
  const std::uint64_t seed = seed_for_split(rows, lengths, given);
  if (are_fractions) {
    for (double& length : lengths) length = std::floor(length * all);
    const auto left = static_cast<std::int64_t>(all - std::accumulate(lengths.begin(), lengths.end(), 0.0));
    for (std::int64_t extra = 0; extra < left; ++extra) ++lengths[static_cast<std::size_t>(extra) % lengths.size()];
  }
  const Rows order = sample_rows(rows, /*shuffle=*/true, seed);
  std::vector<Rows> parts;
  auto first = order.begin();
  for (const double length : lengths) {
    const auto count = std::min<std::ptrdiff_t>(static_cast<std::ptrdiff_t>(length), order.end() - first);
    parts.emplace_back(first, first + count);
    first += count;
  }
  return parts;
}

}  // namespace fulmen::detail

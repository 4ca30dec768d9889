#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/ranges.h>

#include <fulmen/data/random_split.hpp>

namespace fulmen::detail {

std::vector<Rows> split_rows(std::int64_t rows, std::vector<double> lengths, bool are_fractions, std::uint64_t seed) {
  const auto all = static_cast<double>(rows);
  const double sum = std::accumulate(lengths.begin(), lengths.end(), 0.0);
  if (!(std::abs(sum - (are_fractions ? 1 : all)) < 1e-9) || std::ranges::min(lengths) < 0) {
    misconfigured(
        "[random_split] lengths must be fractions that sum to 1, or counts that sum to the {} samples, and none below "
        "0; got {}.",
        rows, lengths);
  }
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

#pragma once

#include <cstdint>
#include <vector>

#include <fulmen/data/sampler.hpp>

namespace fulmen::detail {

void validate_weights(const std::vector<double>& weights, std::int64_t rows, std::int64_t draws, bool replacement);

/// Rows drawn with chances in proportion to their weights.
Rows sample_weighted_rows(const std::vector<double>& weights, std::int64_t draws, bool replacement, std::uint64_t seed);

}  // namespace fulmen::detail

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <fulmen/run/context.hpp>

// What replicas log during a step reaches the run afterwards, as if one module had logged it for the whole batch.

namespace fulmen::detail {

using LogBuffer = std::vector<LogCall>;

/// The mean of a vector's elements under these weights, which keeps its gradient.
at::Tensor weighted_mean(const at::Tensor& values, std::span<const double> weights);

/// Empties the buffers into the run. Each replica's n-th call of a name joins the others' n-th.
void merge_logs(RunContext& run, std::span<LogBuffer> buffers, std::span<const std::int64_t> rows);

}  // namespace fulmen::detail

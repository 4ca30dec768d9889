#pragma once

#include <cstdint>

#include <fulmen/policies/ipu/options.hpp>

namespace fulmen::detail::ipu {

/// How one call's rows fall to iterations, accumulation steps and replicas: row-major as [D, A, R / G, m].
struct Layout {
  explicit Layout(const Options& options)
      : iterations{options.device_iterations()},
        accumulation{options.training.gradient_accumulation()},
        replicas{options.replication_factor()},
        groups{replicas / options.input_group_size()},
        orthogonal{options.input_group_type() == CommGroupType::orthogonal} {}

  /// How many different micro-batches a call takes.
  [[nodiscard]] std::int64_t slots() const { return iterations * accumulation * groups; }

  /// The input group whose micro-batches a replica reads.
  [[nodiscard]] std::int64_t group_of(std::int64_t replica) const {
    return orthogonal ? replica % groups : replica / (replicas / groups);
  }

  std::int64_t iterations;
  std::int64_t accumulation;
  std::int64_t replicas;
  std::int64_t groups;
  bool orthogonal;
};

}  // namespace fulmen::detail::ipu

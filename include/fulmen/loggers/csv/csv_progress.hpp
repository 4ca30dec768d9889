#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// What a fit has written. Its rows are those with a value in one of its columns, which tells them from the rows that
/// a separate `test` has added since.
struct CsvProgress {
  std::int64_t rows = 0;
  std::optional<std::set<std::string>> columns{};  ///< Without them, all rows count.

  [[nodiscard]] State state() const;

  static CsvProgress from(const State& state);
};

}  // namespace fulmen::detail

#include <vector>

#include <fulmen/loggers/csv/csv_progress.hpp>

namespace fulmen::detail {

State CsvProgress::state() const {
  return {{"rows", rows}, {"columns", columns ? State(State::List(columns->begin(), columns->end())) : State{}}};
}

CsvProgress CsvProgress::from(const State& state) {
  CsvProgress progress{.rows = saved_count(state, "rows")};
  if (const auto names = state.at("columns").as<std::optional<std::vector<std::string>>>()) {
    progress.columns.emplace(names->begin(), names->end());
  }
  return progress;
}

}  // namespace fulmen::detail

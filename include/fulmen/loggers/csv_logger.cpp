#include <utility>
#include <vector>

#include <fulmen/loggers/csv/csv_writer.hpp>
#include <fulmen/loggers/csv_logger.hpp>

namespace fulmen {

CsvLogger::CsvLogger(const std::filesystem::path& save_dir, LoggerOptions options)
    : folder_{save_dir, std::move(options)} {}

CsvLogger::CsvLogger(CsvLogger&&) noexcept = default;

CsvLogger& CsvLogger::operator=(CsvLogger&&) noexcept = default;

CsvLogger::~CsvLogger() = default;

void CsvLogger::teardown() {
  auto writer = std::exchange(writer_, nullptr);
  folder_.teardown();
  if (writer) writer->catch_up();
}

State CsvLogger::state_dict() const {
  const auto [rows, columns] = at_stop_.value_or(writer_ ? writer_->progress() : saved_);
  return {{"rows", rows},
          {"columns", columns ? State(State::List(columns->begin(), columns->end())) : State{}},
          {"folder", folder_.state()}};
}

void CsvLogger::load_state_dict(const State& state) {
  const std::int64_t rows = detail::saved_count(state, "rows");
  const auto names = state.at("columns").as<std::optional<std::vector<std::string>>>();
  saved_.rows = rows;
  if (names) {
    saved_.columns = std::set<std::string>(names->begin(), names->end());
  } else {
    saved_.columns.reset();
  }
  folder_.load(state.at("folder"));
}

void CsvLogger::write(const RunContext& run, const Metrics& metrics, std::int64_t step) {
  if (!open(run)) return;
  if (!run.epoch_cut_short()) at_stop_.reset();
  if (run.epoch_cut_short() && !at_stop_) at_stop_ = writer_->progress();
  writer_->write(step, metrics);
}

bool CsvLogger::open(const RunContext& run) {
  if (!detail::LogFolder::is_writing(run)) return false;
  if (writer_) return true;
  folder_.open(run);
  if (!folder_.is_continued()) saved_.columns.reset();
  writer_ = std::make_unique<detail::CsvWriter>(
      folder_.place() / "metrics.csv",
      run.entry_point() == Stage::fit ? std::optional{run.global_step()} : std::nullopt, saved_);
  return true;
}

}  // namespace fulmen

#include <system_error>
#include <utility>

#include <fulmen/loggers/tensorboard/event_writer.hpp>
#include <fulmen/loggers/tensorboard/summaries.hpp>
#include <fulmen/loggers/tensorboard_logger.hpp>

namespace fulmen {

namespace {

/// TensorBoard reads a folder's files in the order of their names, and takes a step that goes back for a restart. So
/// a later `validate` gets a subfolder, or it would erase the fit's curves.
std::string event_file_name(Stage stage, std::int64_t number) {
  return fmt::format("{}/events.out.tfevents.{:06}.fulmen", stage == Stage::fit ? "." : format_as(stage), number);
}

}  // namespace

TensorBoardLogger::TensorBoardLogger(const std::filesystem::path& save_dir, LoggerOptions options)
    : folder_{save_dir, std::move(options)} {}

TensorBoardLogger::TensorBoardLogger(TensorBoardLogger&&) noexcept = default;

TensorBoardLogger& TensorBoardLogger::operator=(TensorBoardLogger&&) noexcept = default;

TensorBoardLogger::~TensorBoardLogger() = default;

void TensorBoardLogger::log_image(const RunContext& run, std::string_view name, const at::Tensor& image) {
  if (open(run)) writer_->write_value(detail::last_update(run), detail::image_summary(name, image));
}

void TensorBoardLogger::log_histogram(const RunContext& run, std::string_view name, const at::Tensor& values) {
  if (!values.defined()) detail::misconfigured("[TensorBoardLogger] histogram '{}' got an undefined tensor.", name);
  if (open(run)) writer_->write_value(detail::last_update(run), detail::histogram_summary(name, values));
}

void TensorBoardLogger::teardown() {
  writer_.reset();
  folder_.teardown();
}

State TensorBoardLogger::state_dict() const {
  State state = folder_.state();
  const auto seen = at_stop_ ? at_stop_ : end();
  if (seen && !state.is_none()) state["end"] = {{"file", seen->file}, {"bytes", seen->bytes}};
  return state;
}

void TensorBoardLogger::load_state_dict(const State& state) {
  folder_.load(state);
  const State* seen = state.find("end");
  saved_.reset();
  if (seen != nullptr) saved_ = {detail::saved_count(*seen, "file"), detail::saved_count(*seen, "bytes")};
}

std::optional<TensorBoardLogger::Place> TensorBoardLogger::end() const {
  return writer_ && is_fit_ ? Place{number_, writer_->size()} : saved_;
}

void TensorBoardLogger::cut_back_to(Place place) const {
  for (std::error_code error;; place = {.file = place.file + 1}) {
    const std::filesystem::path file = folder_.place() / event_file_name(Stage::fit, place.file);
    const auto size = std::filesystem::file_size(file, error);
    if (error) return;
    if (std::cmp_less_equal(size, place.bytes)) continue;
    detail::keep_copy(file, folder_.place() / fmt::format("replaced.{:06}", place.file));
    std::filesystem::resize_file(file, place.bytes, error);
    if (error) throw IoError{file, "cannot shorten it: " + error.message()};
  }
}

bool TensorBoardLogger::open(const RunContext& run) {
  if (!detail::LogFolder::is_writing(run)) return false;
  if (!writer_) begin_file(run);
  if (!run.epoch_cut_short()) at_stop_.reset();
  if (run.epoch_cut_short() && !at_stop_) at_stop_ = end();
  return true;
}

void TensorBoardLogger::begin_file(const RunContext& run) {
  const Stage stage = run.entry_point();
  folder_.open(run);
  is_fit_ = stage == Stage::fit;
  const bool is_exact = is_fit_ && saved_ && folder_.is_continued();
  if (is_exact) cut_back_to(*saved_);
  number_ = 0;  // each run adds a file, since the one before may end in half a record
  while (!detail::claim_file(folder_.place() / event_file_name(stage, number_))) ++number_;
  detail::EventWriter writer{folder_.place() / event_file_name(stage, number_)};
  if (is_fit_ && !is_exact) writer.start_session(run.global_step());
  if (folder_.hparams().is<State::Dict>())
    writer.write_value(detail::last_update(run), detail::hparams_summary(folder_.hparams()));
  // Only now, so that after a failure the next file begins anew.
  writer_ = std::make_unique<detail::EventWriter>(std::move(writer));
}

void TensorBoardLogger::write(const RunContext& run, const Metrics& metrics, std::int64_t step) {
  if (!open(run)) return;
  detail::Proto summary;
  for (const auto& [name, value] : metrics) summary.message(1, detail::scalar_summary(name, value));
  writer_->write(step, summary);
}

}  // namespace fulmen

#include <algorithm>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/terminal.hpp>
#include <fulmen/callbacks/progress_bar.hpp>

namespace fulmen {

ProgressBar::ProgressBar() : ProgressBar(ProgressBarOptions{}) {}

ProgressBar::ProgressBar(ProgressBarOptions options) : options_{std::move(options)} {
  if (options_.stream == nullptr) detail::misconfigured("[ProgressBar] stream is null. Pass stdout or an open file.");
  if (options_.refresh && !(options_.refresh->count() >= 0)) {
    detail::misconfigured("[ProgressBar] refresh must be at least 0, got {} s.", options_.refresh->count());
  }
}

void ProgressBar::setup() {
  terminal_ = detail::is_terminal(options_.stream);
  refresh_ = options_.refresh.value_or(std::chrono::duration<double>{terminal_ ? 0.1 : 10.0});
  drawn_at_ = Clock::now();
}

void ProgressBar::on_train_start(const RunContext& run) { begin_epoch(run); }  // a resumed epoch has begun already

void ProgressBar::on_train_epoch_start(const RunContext& run) { begin_epoch(run); }

void ProgressBar::on_train_batch_end(const RunContext& run) { advance(run, training_); }

void ProgressBar::on_train_epoch_end(const RunContext& run) { draw(run, training_, /*final=*/true); }

void ProgressBar::on_validation_start(const RunContext& run) {
  begin(run, run.sanity_checking() ? "Sanity check" : "Validation");
}

void ProgressBar::on_validation_batch_end(const RunContext& run) { advance(run, evaluation_); }

void ProgressBar::on_validation_end(const RunContext& run) { end(run); }

void ProgressBar::on_test_start(const RunContext& run) { begin(run, "Test"); }

void ProgressBar::on_test_batch_end(const RunContext& run) { advance(run, evaluation_); }

void ProgressBar::on_test_end(const RunContext& run) { end(run); }

void ProgressBar::on_predict_start(const RunContext& run) { begin(run, "Prediction"); }

void ProgressBar::on_predict_batch_end(const RunContext& run) { advance(run, evaluation_); }

void ProgressBar::on_predict_end(const RunContext& run) { end(run); }

void ProgressBar::teardown() {
  if (std::exchange(line_open_, false)) write("\n");
}

void ProgressBar::begin_epoch(const RunContext& run) {
  const auto epochs = run.options().max_epochs.value_or(unlimited);
  const std::string of = epochs == unlimited ? "" : fmt::format("/{}", epochs);
  training_ = {{fmt::format("Epoch {}{}", run.current_epoch() + 1, of), run.batch_idx(), run.num_batches()}};
}

void ProgressBar::end(const RunContext& run) {
  training_.started += Clock::now() - evaluation_.started;  // or validation would count against the training rate
  if (run.entry_point() != Stage::fit) draw(run, evaluation_, /*final=*/true);
}

void ProgressBar::advance(const RunContext& run, Loop& loop) {
  ++loop.line.done;
  ++loop.line.timed;
  if (Clock::now() - drawn_at_ >= refresh_) draw(run, loop, /*final=*/false);
}

void ProgressBar::draw(const RunContext& run, Loop& loop, bool final) {
  drawn_at_ = Clock::now();
  if (!run.is_global_zero()) return;
  loop.line.seconds = std::chrono::duration<double>{drawn_at_ - loop.started}.count();
  // A finished line may wrap, as it is never drawn over.
  const std::string text = loop.line.text(shown(run), terminal_, terminal_ && !final ? width() : 400);
  line_open_ = terminal_ && !final;
  write(fmt::format("{}{}{}", terminal_ ? "\r\x1b[K" : "", text, line_open_ ? "" : "\n"));
}

Metrics ProgressBar::shown(const RunContext& run) const {
  const auto& logged = run.progress_bar_names();
  if (logged.empty() && options_.metrics.empty()) return run.metrics();
  Metrics chosen;
  for (const auto& [name, value] : run.metrics()) {
    if (logged.contains(name) || std::ranges::count(options_.metrics, name) > 0) chosen[name] = value;
  }
  return chosen;
}

std::size_t ProgressBar::width() const {
  const std::size_t columns = detail::terminal_columns(options_.stream);
  return columns > 1 ? columns - 1 : 79;
}

void ProgressBar::write(const std::string& text) const {
  std::fputs(text.c_str(), options_.stream);
  std::fflush(options_.stream);
}

ProgressBar::ProgressBar(const ProgressBar&) = default;

ProgressBar& ProgressBar::operator=(const ProgressBar&) = default;

ProgressBar::ProgressBar(ProgressBar&&) noexcept = default;

ProgressBar& ProgressBar::operator=(ProgressBar&&) noexcept = default;

ProgressBar::~ProgressBar() = default;

void ProgressBar::begin(const RunContext& run, const char* title) { evaluation_ = {{title, 0, run.num_batches()}}; }

}  // namespace fulmen

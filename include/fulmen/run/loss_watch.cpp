#include <algorithm>
#include <string>
#include <utility>

#include <ATen/ops/stack.h>
#include <fmt/format.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/run/loss_watch.hpp>

namespace fulmen::detail {

void LossWatch::defer(const at::Tensor& number, Step step) {
  numbers_.push_back(copy_of(number, at::kDouble).reshape({}));
  steps_.push_back(step);
  if (steps_.size() == queue_length) send();
  while (!sent_.empty() && sent_.front().first.has_arrived()) read_oldest();
}

void LossWatch::flush() {
  if (!steps_.empty()) send();
  while (!sent_.empty()) read_oldest();
}

void LossWatch::report_total() const {
  if (dropped_ > 1 && !expects_overflows)
    warn(fmt::format("{} of {} updates were dropped, since their gradients were not finite.", dropped_, updates_));
}

void LossWatch::report(double number, Step step) {
  const std::string place =
      fmt::format("at step {} (epoch {}, batch {})", step.global_step, step.epoch, step.batch_idx);
  if (step.subject == Subject::loss && !std::exchange(warned_, true)) {
    warn(
        fmt::format("the training loss is {} {}. Check that batch's data, or lower the learning rate.", number, place));
  } else if (step.subject == Subject::update && !expects_overflows && !std::exchange(warned_of_update_, true)) {
    warn(fmt::format("the gradients are not finite {}, so that update is dropped. detect_anomaly finds the cause.",
                     place));
  } else if (step.subject == Subject::buffer && !std::exchange(warned_of_buffer_, true)) {
    warn(fmt::format("a buffer became NaN or infinite {}, so it keeps its earlier values.", place));
  }
}

void LossWatch::count_update(bool was_dropped, std::int64_t optimizer_idx) {
  ++updates_;
  if (was_dropped) {
    ++dropped_;
    longest_streak_ = std::max(longest_streak_, ++streaks_[optimizer_idx]);
  } else if (!streaks_.empty()) {
    streaks_.erase(optimizer_idx);
  }
}

void LossWatch::send() { sent_.emplace_back(at::stack(std::exchange(numbers_, {})), std::exchange(steps_, {})); }

void LossWatch::read_oldest() {
  const auto [numbers, steps] = std::move(sent_.front());
  sent_.pop_front();
  for (const auto* number = values_of<double>(numbers.get()); const Step& step : steps) note(*number++, step);
}

}  // namespace fulmen::detail

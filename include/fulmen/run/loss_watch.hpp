#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ops/stack.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/tensor/number.hpp>

namespace fulmen::detail {

/// Reports the first loss that is not finite, and what is done about such steps. Numbers on a device travel together,
/// and are read once they have arrived.
class LossWatch {
 public:
  /// What a number tells: the loss, or 1 if an update was dropped, or 1 if a buffer was put back.
  enum class Subject : std::uint8_t { loss, update, buffer };

  struct Step {
    std::int64_t global_step;
    std::int64_t epoch;
    std::int64_t batch_idx;
    Subject subject = Subject::loss;
    std::int64_t optimizer_idx = 0;
  };

  static constexpr std::size_t queue_length = 64;

  /// Whether a loss scaler drops updates by design, which are not worth a word.
  bool expects_overflows = false;

  void observe(const at::Tensor& number, Step step) {
    if (step.subject == Subject::loss && warned_) return;
    if (const auto value = read_on_host(number)) {
      note(*value, step);
    } else {
      defer(number, step);
    }
  }

  void note(double number, Step step) {
    if (step.subject == Subject::update) count_update(number != 0, step.optimizer_idx);
    if (step.subject == Subject::loss ? !std::isfinite(number) : number != 0) report(number, step);
  }

  FULMEN_DETAIL_PREBUILT void defer(const at::Tensor& number, Step step) {
    numbers_.push_back(copy_of(number, at::kDouble).reshape({}));
    steps_.push_back(step);
    if (steps_.size() == queue_length) send();
    while (!sent_.empty() && sent_.front().first.has_arrived()) read_oldest();
  }

  FULMEN_DETAIL_PREBUILT void flush() {
    if (!steps_.empty()) send();
    while (!sent_.empty()) read_oldest();
  }

  /// The most updates that an optimizer has lost in a row, since this was last asked.
  std::int64_t take_longest_streak() { return std::exchange(longest_streak_, 0); }

  /// For the end of a fit. A single one has had its warning.
  FULMEN_DETAIL_PREBUILT void report_total() const {
    if (dropped_ > 1 && !expects_overflows)
      warn(fmt::format("{} of {} updates were dropped, since their gradients were not finite.", dropped_, updates_));
  }

 private:
  void send() { sent_.emplace_back(at::stack(std::exchange(numbers_, {})), std::exchange(steps_, {})); }

  void read_oldest() {
    const auto [numbers, steps] = std::move(sent_.front());
    sent_.pop_front();
    for (const auto* number = values_of<double>(numbers.get()); const Step& step : steps) note(*number++, step);
  }

  void count_update(bool was_dropped, std::int64_t optimizer_idx) {
    ++updates_;
    if (was_dropped) {
      ++dropped_;
      longest_streak_ = std::max(longest_streak_, ++streaks_[optimizer_idx]);
    } else if (!streaks_.empty()) {
      streaks_.erase(optimizer_idx);
    }
  }

  FULMEN_DETAIL_PREBUILT void report(double number, Step step) {
    const std::string place =
        fmt::format("at step {} (epoch {}, batch {})", step.global_step, step.epoch, step.batch_idx);
    if (step.subject == Subject::loss && !std::exchange(warned_, true)) {
      warn(fmt::format("the training loss is {} {}. Check that batch's data, or lower the learning rate.", number,
                       place));
    } else if (step.subject == Subject::update && !expects_overflows && !std::exchange(warned_of_update_, true)) {
      warn(fmt::format("the gradients are not finite {}, so that update is dropped. detect_anomaly finds the cause.",
                       place));
    } else if (step.subject == Subject::buffer && !std::exchange(warned_of_buffer_, true)) {
      warn(fmt::format("a buffer became NaN or infinite {}, so it keeps its earlier values.", place));
    }
  }

  std::vector<at::Tensor> numbers_;
  std::vector<Step> steps_;
  std::list<std::pair<Download, std::vector<Step>>> sent_;
  std::map<std::int64_t, std::int64_t> streaks_;  // by optimizer
  std::int64_t longest_streak_ = 0;
  std::int64_t updates_ = 0;
  std::int64_t dropped_ = 0;
  bool warned_ = false;
  bool warned_of_update_ = false;
  bool warned_of_buffer_ = false;
};

}  // namespace fulmen::detail

#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <utility>
#include <vector>

#include <fulmen/tensor/device.hpp>
#include <fulmen/tensor/number.hpp>

namespace fulmen::detail {

/// Warns of losses that are not finite, dropped updates and restored buffers. So that no step waits for a GPU, numbers
/// on a device are downloaded in groups, and read once they have arrived.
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

  /// Whether a loss scaler drops updates by design, so that they get no warning.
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

  void defer(const at::Tensor& number, Step step);

  void flush();

  /// The most updates that an optimizer has lost in a row, since this was last asked.
  std::int64_t take_longest_streak() { return std::exchange(longest_streak_, 0); }

  /// Warns of the number of dropped updates at the end of a fit. A single one has had its own warning.
  void report_total() const;

 private:
  void send();

  void read_oldest();

  void count_update(bool was_dropped, std::int64_t optimizer_idx);

  void report(double number, Step step);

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

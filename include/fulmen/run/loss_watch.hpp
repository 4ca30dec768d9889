#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <list>
#include <utility>
#include <vector>

#include <ATen/ops/stack.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/tensor/number.hpp>

namespace fulmen::detail {

/// Warns, once, of the first loss that is not finite. Losses on a device travel together, and are read once they have
/// arrived.
class LossWatch {
 public:
  struct Step {
    std::int64_t global_step;
    std::int64_t epoch;
    std::int64_t batch_idx;
  };

  static constexpr std::size_t queue_length = 64;

  void observe(const at::Tensor& loss, Step step) {
    if (warned_) return;
    if (const auto value = read_on_host(loss)) {
      check(*value, step);
    } else {
      defer(loss, step);
    }
  }

  FULMEN_DETAIL_PREBUILT void defer(const at::Tensor& loss, Step step) {
    losses_.push_back(copy_of(loss, at::kDouble).reshape({}));
    steps_.push_back(step);
    if (steps_.size() == queue_length) send();
    while (!sent_.empty() && sent_.front().first.has_arrived()) check_oldest();
  }

  FULMEN_DETAIL_PREBUILT void flush() {
    if (!steps_.empty()) send();
    while (!sent_.empty()) check_oldest();
  }

 private:
  void send() { sent_.emplace_back(at::stack(std::exchange(losses_, {})), std::exchange(steps_, {})); }

  void check_oldest() {
    const auto [losses, steps] = std::move(sent_.front());
    sent_.pop_front();
    for (const auto* loss = values_of<double>(losses.get()); const Step& step : steps) check(*loss++, step);
  }

  void check(double loss, Step step) {
    if (std::isfinite(loss) || std::exchange(warned_, true)) return;
    warn(
        fmt::format("the training loss is {} at step {} (epoch {}, batch {}). Check that batch's data, or lower the "
                    "learning rate. The option on_non_finite skips such updates.",
                    loss, step.global_step, step.epoch, step.batch_idx));
  }

  std::vector<at::Tensor> losses_;
  std::vector<Step> steps_;
  std::list<std::pair<Download, std::vector<Step>>> sent_;
  bool warned_ = false;
};

}  // namespace fulmen::detail

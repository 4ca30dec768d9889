#pragma once

#include <functional>
#include <string>
#include <vector>

#include <fmt/format.h>

// Notes which hooks run. "C." is a callback, "M." the module, "D." a data module.

namespace support {

struct Journal {
  std::vector<std::string> lines;
  std::function<void()> after_each = [] {};  ///< It runs inside the hook, and so may throw from there.

  void note(const std::string& line) {
    lines.push_back(line);
    after_each();
  }
};

inline Journal journal;

/// The hooks that modules and callbacks share.
// clang-format off
template <char who>
struct Observer {
  static void note(const char* hook) { journal.note(fmt::format("{}.{}", who, hook)); }
  void setup() { note("setup"); }
  void teardown() { note("teardown"); }
  void on_fit_start() { note("on_fit_start"); }
  void on_fit_end() { note("on_fit_end"); }
  void on_train_start() { note("on_train_start"); }
  void on_train_end() { note("on_train_end"); }
  void on_train_epoch_start() { note("on_train_epoch_start"); }
  void on_train_epoch_end() { note("on_train_epoch_end"); }
  void on_train_batch_start() { note("on_train_batch_start"); }
  void on_train_batch_end() { note("on_train_batch_end"); }
  void on_validation_start() { note("on_validation_start"); }
  void on_validation_end() { note("on_validation_end"); }
  void on_validation_epoch_start() { note("on_validation_epoch_start"); }
  void on_validation_epoch_end() { note("on_validation_epoch_end"); }
  void on_validation_batch_start() { note("on_validation_batch_start"); }
  void on_validation_batch_end() { note("on_validation_batch_end"); }
  void on_test_start() { note("on_test_start"); }
  void on_test_end() { note("on_test_end"); }
  void on_test_epoch_start() { note("on_test_epoch_start"); }
  void on_test_epoch_end() { note("on_test_epoch_end"); }
  void on_test_batch_start() { note("on_test_batch_start"); }
  void on_test_batch_end() { note("on_test_batch_end"); }
  void on_predict_start() { note("on_predict_start"); }
  void on_predict_end() { note("on_predict_end"); }
  void on_predict_epoch_start() { note("on_predict_epoch_start"); }
  void on_predict_epoch_end() { note("on_predict_epoch_end"); }
  void on_predict_batch_start() { note("on_predict_batch_start"); }
  void on_predict_batch_end() { note("on_predict_batch_end"); }
  void on_before_zero_grad() { note("on_before_zero_grad"); }
  void on_before_backward() { note("on_before_backward"); }
  void on_after_backward() { note("on_after_backward"); }
  void on_before_optimizer_step() { note("on_before_optimizer_step"); }
};
// clang-format on

}  // namespace support

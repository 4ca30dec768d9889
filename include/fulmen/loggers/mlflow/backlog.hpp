#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <fulmen/base/os/scratch_file.hpp>

namespace fulmen::detail::mlflow {

/// One value of a metric.
struct Point {
  std::int64_t key = 0;  ///< An index, for its name.
  std::int64_t step = 0;
  std::int64_t milliseconds = 0;
  double value = 0;
};

/// The points that wait for the server, oldest first. Memory holds one batch, and a temporary file the rest.
class Backlog {
 public:
  static constexpr std::size_t batch_size = 1000;  ///< The most that MLflow takes at once.

  void push(const Point& point) {
    newest_.push_back(point);
    if (newest_.size() < batch_size) return;
    const bool is_kept = file_.append(newest_.data(), batch_bytes).has_value();
    (is_kept ? written_ : lost_) += 1;
    newest_.clear();
  }

  std::vector<Point> take() {
    if (!has_full_batch()) return std::exchange(newest_, {});
    std::vector<Point> batch(batch_size);
    file_.read(static_cast<std::int64_t>(read_++ * batch_bytes), batch.data(), batch_bytes);
    if (!has_full_batch()) {
      file_ = {};
      read_ = written_ = 0;
    }
    return batch;
  }

  [[nodiscard]] bool has_full_batch() const { return read_ < written_; }
  [[nodiscard]] std::size_t size() const { return ((written_ - read_) * batch_size) + newest_.size(); }
  /// The points for which the disk had no room.
  [[nodiscard]] std::size_t lost() const { return lost_ * batch_size; }

 private:
  static constexpr std::size_t batch_bytes = batch_size * sizeof(Point);

  std::vector<Point> newest_;
  ScratchFile file_;
  std::size_t read_ = 0;  // these three count batches
  std::size_t written_ = 0;
  std::size_t lost_ = 0;
};

}  // namespace fulmen::detail::mlflow

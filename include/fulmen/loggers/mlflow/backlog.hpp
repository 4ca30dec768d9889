#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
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

/// The points that wait for the server, in batches, oldest first. Full batches go to a temporary file, if it has room.
class Backlog {
 public:
  static constexpr std::size_t batch_size = 1000;  ///< The most that MLflow takes at once.

  void push(const Point& point) {
    if (!is_open_) batches_.emplace_back();
    Batch& newest = batches_.back();
    newest.points.push_back(point);
    ++size_;
    is_open_ = newest.points.size() < batch_size;
    if (is_open_) return;
    newest.offset = file_.append(newest.points.data(), batch_bytes);
    if (newest.offset) newest.points = std::vector<Point>{};
  }

  /// The batch stays, and no longer grows, until `pop`.
  std::vector<Point> oldest() {
    if (batches_.size() == 1) is_open_ = false;
    return batch(0);
  }

  void pop() {
    size_ -= batches_.front().offset ? batch_size : batches_.front().points.size();
    batches_.pop_front();
    if (batches_.empty() || (batches_.size() == 1 && is_open_)) file_ = {};
  }

  [[nodiscard]] std::vector<Point> batch(std::size_t index) const {
    if (!batches_[index].offset) return batches_[index].points;
    std::vector<Point> points(batch_size);
    file_.read(*batches_[index].offset, points.data(), batch_bytes);
    return points;
  }

  [[nodiscard]] std::size_t batches() const { return batches_.size(); }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  static constexpr std::size_t batch_bytes = batch_size * sizeof(Point);

  struct Batch {
    std::vector<Point> points;
    std::optional<std::int64_t> offset;  ///< In the file, in place of `points`.
  };

  std::deque<Batch> batches_;
  ScratchFile file_;
  std::size_t size_ = 0;
  bool is_open_ = false;  // whether the newest batch takes more
};

}  // namespace fulmen::detail::mlflow

#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <iterator>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ops/empty.h>

#include <fulmen/base/metrics.hpp>
#include <fulmen/base/os/scratch_file.hpp>
#include <fulmen/loggers/mlflow/names.hpp>
#include <fulmen/loggers/mlflow/remote_run.hpp>
#include <fulmen/tensor/state.hpp>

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

/// The values that the server has not confirmed. Training adds to it, and one other thread sends from it.
class Outbox {
 public:
  Outbox() = default;

  /// With what `state()` gave. All names come back in their order, so that each gets the key that it had.
  explicit Outbox(const State& saved) {
    const auto names = saved.at("names").as<std::vector<std::string>>();
    for (const std::string& name : names) keys_.index_of(name);
    const at::Tensor rows = saved.at("values").as<at::Tensor>().cpu().contiguous();
    if (rows.scalar_type() != at::kLong || rows.dim() != 2 || rows.size(1) != columns)
      throw StateError{"its values for MLflow have a strange shape"};
    for (std::int64_t row = 0; row < rows.size(0); ++row) {
      Point point;
      std::memcpy(static_cast<void*>(&point), rows.const_data_ptr<std::int64_t>() + (row * columns), sizeof point);
      if (point.key < 0 || point.key >= std::ssize(keys_.names())) throw StateError{"a value for MLflow has no name"};
      fresh_.push(point);
    }
  }

  [[nodiscard]] State state() const {
    const std::scoped_lock lock{mutex_};
    const at::Tensor rows = at::empty({static_cast<std::int64_t>(fresh_.size() + refused_.size()), columns}, at::kLong);
    auto* next = rows.data_ptr<std::int64_t>();
    for_each_batch([&](const std::vector<Point>& points) {
      std::memcpy(next, points.data(), std::span{points}.size_bytes());
      next += std::ssize(points) * columns;
    });
    return {{"names", keys_.names()}, {"values", rows}};
  }

  void add(const Metrics& metrics, std::int64_t step) {
    const std::int64_t now = milliseconds_now();
    const std::scoped_lock lock{mutex_};
    for (const auto& [name, value] : metrics) fresh_.push({keys_.index_of(name), step, now, value});
  }

  [[nodiscard]] bool has_full_batch() const {
    const std::scoped_lock lock{mutex_};
    return fresh_.size() >= Backlog::batch_size;
  }

  [[nodiscard]] std::size_t size() const {
    const std::scoped_lock lock{mutex_};
    return fresh_.size() + refused_.size();
  }

  /// Sends what is here now. Refused values wait apart, so that they hold no others up. While the server goes on
  /// refusing them, each call tries only one batch of them.
  RemoteRun::Refused send(RemoteRun& run) {
    RemoteRun::Refused refused;
    while (refused.empty() && refused_.size() > 0) refused = send_oldest(refused_, run);
    std::unique_lock lock{mutex_};
    std::size_t batches = fresh_.batches();
    lock.unlock();
    for (; batches > 0; --batches) refused.merge(send_oldest(fresh_, run));
    return refused;
  }

  /// Calls `take` with each batch as MLflow's entries.
  void for_each(const auto& take) const {
    const std::scoped_lock lock{mutex_};
    for_each_batch([&](const std::vector<Point>& points) { take(entries_of(points)); });
  }

 private:
  static constexpr std::int64_t columns = sizeof(Point) / sizeof(std::int64_t);

  void for_each_batch(const auto& take) const {
    for (const Backlog* backlog : {&refused_, &fresh_}) {
      for (std::size_t i = 0; i < backlog->batches(); ++i) take(backlog->batch(i));
    }
  }

  [[nodiscard]] Json entries_of(const std::vector<Point>& points) const {
    Json entries = Json::array();
    for (const Point& point : points) {
      Json value = point.value;  // JSON has no numbers for the others, and Protobuf reads these words
      if (std::isinf(point.value)) value = point.value > 0 ? "Infinity" : "-Infinity";
      if (std::isnan(point.value)) value = "NaN";
      entries.push_back(
          {{"key", keys_[point.key]}, {"value", value}, {"timestamp", point.milliseconds}, {"step", point.step}});
    }
    return entries;
  }

  RemoteRun::Refused send_oldest(Backlog& backlog, RemoteRun& run) {
    std::unique_lock lock{mutex_};
    const std::vector<Point> points = backlog.oldest();
    const Json entries = entries_of(points);
    lock.unlock();
    RemoteRun::Refused refused = run.send_metrics(entries);
    lock.lock();
    backlog.pop();
    for (const Point& point : points) {
      if (refused.contains(keys_[point.key])) refused_.push(point);
    }
    return refused;
  }

  mutable std::mutex mutex_;
  Keys keys_;
  Backlog fresh_;
  Backlog refused_;  // only the sending thread changes it
};

}  // namespace fulmen::detail::mlflow

#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include <fulmen/base/count.hpp>

namespace fulmen {

/// Batches per update by epoch, added like a callback: `trainer.with(AccumulationSchedule{{0, 8}, {4, 2}})` takes 8
/// until epoch 4 and 2 from then on. Before the first entry it takes 1.
class AccumulationSchedule {
 public:
  /// The first epoch, and the batches per update from then on.
  using Entry = std::pair<Count, Count>;

  AccumulationSchedule(std::initializer_list<Entry> entries) : AccumulationSchedule(std::vector<Entry>(entries)) {}

  explicit AccumulationSchedule(const std::vector<Entry>& entries);

  /// The batches per update in that epoch.
  [[nodiscard]] std::int64_t at(std::int64_t epoch) const { return std::prev(entries_.upper_bound(epoch))->second; }

  /// The batches per update by first epoch, from epoch 0.
  [[nodiscard]] const std::map<std::int64_t, std::int64_t>& entries() const { return entries_; }

  /// Hands the schedule to the run.
  void setup(auto& run) const { run.set_accumulation_schedule(*this); }

  friend bool operator==(const AccumulationSchedule&, const AccumulationSchedule&) = default;

 private:
  std::map<std::int64_t, std::int64_t> entries_;
};

}  // namespace fulmen

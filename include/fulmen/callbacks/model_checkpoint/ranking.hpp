#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <fulmen/base/mode.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// The files that a `ModelCheckpoint` wrote and keeps, best first. Without scores, newer is better.
class Ranking {
 public:
  struct Entry {
    std::string name;
    std::optional<double> score;
    std::int64_t step = -1;
    std::int64_t arrival = 0;  ///< Settles ties. `add` counts it.
  };

  /// A negative `capacity` keeps all.
  explicit Ranking(std::int64_t capacity) : capacity_{capacity} {}

  [[nodiscard]] bool keeps_any() const { return capacity_ != 0; }
  [[nodiscard]] const Entry* best() const { return by_rank_.empty() ? nullptr : &by_rank_.begin()->second; }
  [[nodiscard]] bool contains(const std::string& name) const { return by_name_.contains(name); }
  [[nodiscard]] bool has_step(std::int64_t step) const { return by_step_.contains(step); }

  [[nodiscard]] std::vector<Entry> entries() const {
    std::vector<Entry> all;
    all.reserve(by_rank_.size());
    for (const auto& [rank, entry] : by_rank_) all.push_back(entry);
    return all;
  }

  std::vector<Entry> take_entries() {
    std::vector<Entry> all = entries();
    for (const Entry& entry : all) erase(entry.name);
    return all;
  }

  /// Which way is better may show only with the first score.
  void set_mode(Mode mode) {
    if (std::exchange(mode_, mode) == mode) return;
    for (const Entry& entry : take_entries()) insert(entry);
  }

  /// The entry that would drop out for a new one, which may be that one. A step that is made again replaces its file.
  [[nodiscard]] std::optional<Entry> loser_to(Entry entry) const {
    entry.arrival = arrivals_ + 1;
    if (const auto earlier = by_step_.find(entry.step); earlier != by_step_.end()) return by_rank_.at(earlier->second);
    if (capacity_ < 0 || std::ssize(by_rank_) < capacity_) return std::nullopt;
    return !by_rank_.empty() && rank_of(entry) < by_rank_.rbegin()->first ? by_rank_.rbegin()->second : entry;
  }

  /// Returns the entry that drops out.
  std::optional<Entry> add(Entry entry) {
    std::optional<Entry> loser = loser_to(entry);
    entry.arrival = ++arrivals_;
    if (loser && loser->arrival == entry.arrival) return loser;
    if (loser) erase(loser->name);
    insert(entry);
    return loser;
  }

  /// Undoes `add`, for a file that was not written.
  void take_back(const std::string& name, const std::optional<Entry>& loser) {
    erase(name);
    if (loser) insert(*loser);
  }

  /// The entries that are `wanted`.
  [[nodiscard]] State state(const auto& wanted) const {
    State::List list;
    for (const auto& [rank, entry] : by_rank_) {
      if (wanted(entry.name)) list.push_back({{"name", entry.name}, {"score", entry.score}, {"step", entry.step}});
    }
    return list;
  }

  /// These files may be deleted later, so only checkpoints directly within the folder count.
  void load(const State& state) {
    take_entries();
    arrivals_ = std::ssize(state.list());
    for (std::int64_t place = 0; const State& saved : state.list()) {
      const auto score = saved.at("score").as<std::optional<double>>();
      ++place;
      const Entry entry{saved.at("name").as<std::string>(), score, saved_or<std::int64_t>(saved, "step", -1),
                        score ? place : -place};
      if (is_plain_name(entry.name)) insert(entry);
    }
  }

  static bool is_plain_name(const std::string& name) {
    return name.ends_with(".ckpt") && name.find('/') == std::string::npos && name.find('\0') == std::string::npos;
  }

 private:
  using Rank = std::tuple<bool, double, std::int64_t>;

  /// Behind its equals, and NaN behind everything.
  [[nodiscard]] Rank rank_of(const Entry& entry) const {
    if (!entry.score) return {false, -std::numeric_limits<double>::infinity(), -entry.arrival};
    if (std::isnan(*entry.score)) return {true, 0, entry.arrival};
    return {false, mode_ == Mode::min ? *entry.score : -*entry.score, entry.arrival};
  }

  void insert(const Entry& entry) {
    erase(entry.name);
    const Rank rank = by_name_[entry.name] = rank_of(entry);
    by_rank_.emplace(rank, entry);
    if (entry.step >= 0) by_step_[entry.step] = rank;
  }

  void erase(const std::string& name) {
    const auto named = by_name_.extract(name);
    if (named) by_step_.erase(by_rank_.extract(named.mapped()).mapped().step);
  }

  Mode mode_ = Mode::min;
  std::int64_t capacity_;
  std::int64_t arrivals_ = 0;
  std::map<Rank, Entry> by_rank_;
  std::map<std::string, Rank> by_name_;
  std::map<std::int64_t, Rank> by_step_;
};

}  // namespace fulmen::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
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
  };

  /// A negative `capacity` keeps all.
  Ranking(Mode mode, std::int64_t capacity) : mode_{mode}, capacity_{capacity} {}

  [[nodiscard]] bool keeps_any() const { return capacity_ != 0; }

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  [[nodiscard]] bool contains(const std::string& name) const {
    return std::ranges::find(entries_, name, &Entry::name) != entries_.end();
  }

  [[nodiscard]] bool has_step(std::int64_t step) const {
    return std::ranges::find(entries_, step, &Entry::step) != entries_.end();
  }

  /// Returns the names that drop out, which may be the new one. A step that is made again replaces its earlier file.
  std::vector<std::string> add(Entry entry) {
    std::vector<std::string> dropped;
    if (const auto earlier = std::ranges::find(entries_, entry.step, &Entry::step);
        earlier != entries_.end() && entry.step >= 0) {
      dropped.push_back(earlier->name);
      entries_.erase(earlier);
    }
    entries_.insert(entries_.begin() + place_of(entry.score), std::move(entry));
    for (; capacity_ >= 0 && std::ssize(entries_) > capacity_; entries_.pop_back())
      dropped.push_back(entries_.back().name);
    return dropped;
  }

  [[nodiscard]] State state() const {
    State::List list;
    for (const Entry& entry : entries_)
      list.push_back({{"name", entry.name}, {"score", entry.score}, {"step", entry.step}});
    return list;
  }

  /// These files may be deleted later, so only checkpoints directly within the folder count.
  void load(const State& state) {
    entries_.clear();
    for (const State& entry : state.list()) {
      const auto name = entry.at("name").as<std::string>();
      if (!is_plain_name(name)) continue;
      entries_.push_back(
          {name, entry.at("score").as<std::optional<double>>(), saved_or<std::int64_t>(entry, "step", -1)});
    }
  }

  std::vector<Entry> take_entries() { return std::exchange(entries_, {}); }

  static bool is_plain_name(const std::string& name) {
    return name.ends_with(".ckpt") && name.find('/') == std::string::npos && name.find('\0') == std::string::npos;
  }

 private:
  /// Behind its equals, and NaN behind everything.
  [[nodiscard]] std::int64_t place_of(std::optional<double> score) const {
    const auto is_beaten = [&](const Entry& kept) {
      if (!score || !kept.score) return true;
      if (std::isnan(*kept.score)) return !std::isnan(*score);
      return beats(mode_, *score, *kept.score);
    };
    return std::ranges::find_if(entries_, is_beaten) - entries_.begin();
  }

  Mode mode_;
  std::int64_t capacity_;
  std::vector<Entry> entries_;
};

}  // namespace fulmen::detail

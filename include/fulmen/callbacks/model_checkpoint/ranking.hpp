#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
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

  [[nodiscard]] std::vector<Entry> entries() const;

  std::vector<Entry> take_entries();

  /// Which way is better may show only with the first score.
  void set_mode(Mode mode);

  /// The entry that would drop out for a new one, which may be that one. A step that is made again replaces its file.
  [[nodiscard]] std::optional<Entry> loser_to(Entry entry) const;

  /// Returns the entry that drops out.
  std::optional<Entry> add(Entry entry);

  /// Undoes `add`, for a file that was not written.
  void take_back(const std::string& name, const std::optional<Entry>& loser);

  /// Reads `best_k_models`. These files may be deleted later, so only checkpoints directly within the folder count.
  void load(const State& state);

  static bool is_plain_name(const std::string& name);

 private:
  using Rank = std::tuple<bool, double, std::int64_t>;

  /// A new entry ranks behind its equals, and NaN behind everything.
  [[nodiscard]] Rank rank_of(const Entry& entry) const;

  void insert(const Entry& entry);

  void erase(const std::string& name);

  Mode mode_ = Mode::min;
  std::int64_t capacity_;
  std::int64_t arrivals_ = 0;
  std::map<Rank, Entry> by_rank_;
  std::map<std::string, Rank> by_name_;
  std::map<std::int64_t, Rank> by_step_;
};

}  // namespace fulmen::detail

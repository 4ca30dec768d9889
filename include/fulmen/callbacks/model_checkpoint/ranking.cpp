#include <cmath>
#include <iterator>
#include <limits>
#include <utility>

#include <fulmen/callbacks/model_checkpoint/ranking.hpp>

namespace fulmen::detail {

std::vector<Ranking::Entry> Ranking::entries() const {
  std::vector<Entry> all;
  all.reserve(by_rank_.size());
  for (const auto& [rank, entry] : by_rank_) all.push_back(entry);
  return all;
}

std::vector<Ranking::Entry> Ranking::take_entries() {
  std::vector<Entry> all = entries();
  for (const Entry& entry : all) erase(entry.name);
  return all;
}

void Ranking::set_mode(Mode mode) {
  if (std::exchange(mode_, mode) == mode) return;
  for (const Entry& entry : take_entries()) insert(entry);
}

std::optional<Ranking::Entry> Ranking::loser_to(Entry entry) const {
  entry.arrival = arrivals_ + 1;
  if (const auto earlier = by_step_.find(entry.step); earlier != by_step_.end()) return by_rank_.at(earlier->second);
  if (capacity_ < 0 || std::ssize(by_rank_) < capacity_) return std::nullopt;
  return !by_rank_.empty() && rank_of(entry) < by_rank_.rbegin()->first ? by_rank_.rbegin()->second : entry;
}

std::optional<Ranking::Entry> Ranking::add(Entry entry) {
  std::optional<Entry> loser = loser_to(entry);
  entry.arrival = ++arrivals_;
  if (loser && loser->arrival == entry.arrival) return loser;
  if (loser) erase(loser->name);
  insert(entry);
  return loser;
}

void Ranking::take_back(const std::string& name, const std::optional<Entry>& loser) {
  erase(name);
  if (loser) insert(*loser);
}

void Ranking::load(const State& state) {
  take_entries();
  arrivals_ = std::ssize(state.list());
  for (std::int64_t place = 0; const State& saved : state.list()) {
    const auto score = saved.at("score").as<std::optional<double>>();
    ++place;
    const Entry entry{saved.at("name").as<std::string>(), score, saved.at("step").as<std::int64_t>(),
                      score ? place : -place};
    if (is_plain_name(entry.name)) insert(entry);
  }
}

bool Ranking::is_plain_name(const std::string& name) {
  return name.ends_with(".ckpt") && name.find('/') == std::string::npos && name.find('\0') == std::string::npos;
}

Ranking::Rank Ranking::rank_of(const Entry& entry) const {
  if (!entry.score) return {false, -std::numeric_limits<double>::infinity(), -entry.arrival};
  if (std::isnan(*entry.score)) return {true, 0, entry.arrival};
  return {false, mode_ == Mode::min ? *entry.score : -*entry.score, entry.arrival};
}

void Ranking::insert(const Entry& entry) {
  erase(entry.name);
  const Rank rank = by_name_[entry.name] = rank_of(entry);
  by_rank_.emplace(rank, entry);
  if (entry.step >= 0) by_step_[entry.step] = rank;
}

void Ranking::erase(const std::string& name) {
  const auto named = by_name_.extract(name);
  if (named) by_step_.erase(by_rank_.extract(named.mapped()).mapped().step);
}

}  // namespace fulmen::detail

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include <fulmen/capture/recording.hpp>

namespace fulmen::detail::capture {

/// A bounded number of recordings, by signature. Recording costs several steps, so it admits only signatures that come
/// back, and never evicts one that is in use: steps that cannot be replayed stay as fast as eager ones.
class Cache {
 public:
  static constexpr std::size_t remembered_signatures = 64;
  static constexpr std::int64_t idle_steps = 256;  ///< A recording may be evicted once it has gone unused for so long.

  explicit Cache(std::size_t capacity) : capacity_{capacity} {}

  /// The valid recording for a step, or null. Call it once per step.
  Recording* find(const Signature& signature) {
    ++now_;
    for (Entry& entry : entries_) {
      if (entry.signature != signature || !entry.recording->valid()) continue;
      entry.last_used = now_;
      return entry.recording.get();
    }
    std::erase_if(entries_, [&](const Entry& entry) {
      if (entry.recording->valid()) return false;
      wasted_ = entry.recording->replays == 0 ? wasted_ + 1 : 0;
      return true;
    });
    return nullptr;
  }

  /// Whether a step that has no recording should get one. The first of its kind never does, so that whatever the
  /// module sets up on first use is not recorded.
  bool admits(const Signature& signature) {
    const auto seen = std::ranges::find(seen_, signature);
    if (seen == seen_.end()) {
      if (seen_.size() == remembered_signatures) seen_.pop_front();
      seen_.push_back(signature);
      return false;
    }
    if (entries_.size() < capacity_) return true;
    const auto oldest = std::ranges::min_element(entries_, {}, &Entry::last_used);
    if (now_ - oldest->last_used < idle_steps) return false;
    entries_.erase(oldest);
    return true;
  }

  void add(Signature signature, Step step, Sample sample) {
    entries_.push_back({std::move(signature), std::make_unique<Recording>(std::move(step), std::move(sample)), now_});
  }

  /// The valid recordings that have been replayed since their last check, and whose signatures end with `ending`.
  [[nodiscard]] std::vector<Recording*> unchecked(const Signature& ending) const {
    std::vector<Recording*> found;
    for (const auto& [signature, recording, last_used] : entries_) {
      const bool applies =
          signature.size() >= ending.size() && std::equal(ending.rbegin(), ending.rend(), signature.rbegin());
      if (applies && recording->unchecked_replays() > 0 && recording->valid()) found.push_back(recording.get());
    }
    return found;
  }

  /// How many recordings in a row became invalid before their first replay.
  [[nodiscard]] int wasted() const { return wasted_; }

  /// An urgent doubt is checked at once, however recent the last one was.
  void doubt_all(bool urgent) {
    for (Entry& entry : entries_) {
      entry.recording->in_doubt = true;
      if (urgent) entry.recording->replays_at_doubt.reset();
    }
  }

  void clear() { entries_.clear(); }

 private:
  struct Entry {
    Signature signature;
    std::unique_ptr<Recording> recording;
    std::int64_t last_used;
  };

  std::size_t capacity_;
  std::vector<Entry> entries_;
  std::deque<Signature> seen_;
  std::int64_t now_ = 0;
  int wasted_ = 0;
};

}  // namespace fulmen::detail::capture

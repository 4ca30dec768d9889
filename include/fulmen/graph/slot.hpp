#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fulmen/graph/segment.hpp>

namespace fulmen::detail::graph {

/// The recordings for one kind of step, such as one optimizer's or one section of a manual step, and its record of
/// failures. Following a step in vain costs time, so a slot that keeps failing tries less and less often.
class RecordingSlot {
 public:
  /// One way through a step's code. The reads on its path hold the programs of all segments but the last.
  struct Recording {
    Path path;
    Ending ending;
    Segment last;
  };

  explicit RecordingSlot(std::int64_t max_recordings) : recordings_{max_recordings} {}

  /// The recordings' paths, the one that was used last first.
  [[nodiscard]] std::span<const Path* const> paths() const { return paths_; }
  [[nodiscard]] bool has_room() const { return recordings_.can_make_room(); }
  [[nodiscard]] const std::string& failure() const { return failure_; }
  [[nodiscard]] bool is_discouraged() const { return failures_ >= patience; }

  /// Counts a section, and says whether to follow it.
  bool begin_section() {
    recordings_.tick();
    if (pause_ == 0) return true;
    --pause_;
    return false;
  }

  /// The recording with this path and ending, which counts as used, or null. Paths that end in one call are the same.
  Recording* find(const Path& path, const Ending& ending) {
    for (const auto& entry : recordings_.all()) {
      Recording& recording = *entry.item;
      if (recording.path.back() != path.back() || recording.ending != ending) continue;
      if (recordings_.use(recording)) list_paths();
      return &recording;
    }
    return nullptr;
  }

  void add(std::unique_ptr<Recording> recording) {
    recordings_.add(std::move(recording));
    list_paths();
  }

  void note_success() { failures_ = 0; }

  void note_failure(std::string reason) {
    failure_ = std::move(reason);
    failures_ = std::min(failures_ + 1, patience + 4);
    if (is_discouraged()) pause_ = std::int64_t{4} << (2 * (failures_ - patience));
  }

  /// Adds a text for each program of each recording's last segment.
  void add_explanations(std::vector<std::string>& all) const {
    for (const auto& entry : recordings_.all()) {
      Explanation reads;
      for (const auto& call : entry.item->path) {
        if (call->segment) reads += call->segment->explanations().front();
      }
      for (const Explanation& last : entry.item->last.explanations())
        all.push_back((Explanation{reads} += last).text());
    }
  }

 private:
  static constexpr int patience = 3;  // failures in a row before the first pause

  void list_paths() {
    paths_.clear();
    for (const auto& entry : recordings_.all()) paths_.push_back(&entry.item->path);
  }

  Cache<Recording> recordings_;
  std::vector<const Path*> paths_;
  std::string failure_;
  int failures_ = 0;
  std::int64_t pause_ = 0;  // sections that are still to run eagerly
};

}  // namespace fulmen::detail::graph

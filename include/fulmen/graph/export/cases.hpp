#pragma once

// The cases that together serve all sizes of a function's free dimensions. Mostly one does. Another is needed where a
// guard fails, as beyond a slice's bound, and where the function treats a size of 1 in another way.

#include <algorithm>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include <range/v3/view/reverse.hpp>

#include <fulmen/base/text.hpp>
#include <fulmen/graph/export/case.hpp>

namespace fulmen::detail::graph {

class Cases {
 public:
  /// `translate` hands a case's graph to the back end, and may refuse it.
  Cases(FreeFunction& function, std::function<void(Case&)> translate)
      : function_{function}, translate_{std::move(translate)} {
    Recording first{function.stand_ins, {Recurrence::whole}};
    run_repeatably(first, function.forward, function.examples);
    add_general_case(first);
    waiting_.emplace_front(function.example, all.front().get());
    for (std::set<Point> seen; !waiting_.empty(); waiting_.pop_front()) {
      if (seen.insert(waiting_.front().first).second) examine(waiting_.front().first, *waiting_.front().second);
    }
  }

  /// For given sizes, the last whose `dims` and `guards` hold is the right one. There may be none.
  std::vector<std::unique_ptr<Case>> all;

 private:
  static constexpr std::size_t most_cases = 24;
  static constexpr double cheap_bytes = 0x1p26;       // the most that a probe may compute
  static constexpr double affordable_bytes = 0x1p28;  // the most at a point where a guard fails
  static constexpr double impossible_bytes = 0x1p42;  // no runtime gets this far, so larger sizes do not matter

  /// Sizes that agree by chance look like one, so it tries a few points before it gives up.
  void add_general_case(Recording& recording) {
    Point point = function_.example;
    for (int attempt = 0;; ++attempt) {
      for (std::size_t d = 0; d < point.size(); ++d) {
        const bool must_move = too_special(point)[d];
        if (!must_move && attempt == 0) continue;
        const auto other = neighbour_of(point, d, /*is_far=*/attempt == 2 && d % 2 == 0,
                                        [&](const Point& each) { return function_.run(recording, each); });
        if (other) point = *other;
        if (!other) {
          refuse(
              "the dimension '{}' is free, but with other sizes than the example's the function fails: {}. Name only "
              "the free dimensions in the options",
              printable(function_.names[d]), function_.error);
        }
      }
      try {
        add(point, std::vector<bool>(point.size()));
        return;
      } catch (const Pinned& pinned) {
        if (attempt == 2) refuse_dependence(pinned.name);
      }
    }
  }

  void add(const Point& point, const std::vector<bool>& is_fixed) {
    std::unique_ptr<Case> made;
    while (!made) {
      try {
        made = std::make_unique<Case>(function_, point, is_fixed, /*may_move=*/all.empty());
      } catch (const Pinned& pinned) {
        // Cases that are there already would no longer be comparable.
        if (!all.empty() || !pinned.op ||
            !pinned.op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) ||
            !function_.stand_ins.opened.insert(*pinned.op).second) {
          throw;
        }
      }
    }
    translate_(*made);
    made->close();
    survey(*made);
    all.push_back(std::move(made));
  }

  /// Points that show a limit, a remainder or a comparison in the function's own code.
  [[nodiscard]] std::vector<Point> probes_of(const Case& own) const {
    std::vector<Index> sizes{59, 226, 1021, 4094};
    if (all.empty()) sizes.insert(sizes.end(), {5, 6, 7, 8, 9, 10, 16, 32, 64, 100, 128, 256});
    std::vector<Point> points;
    for (std::size_t d = 0; d < own.point.size(); ++d) {
      if (own.dims[d].is_constant()) continue;
      for (const Index size : sizes) points.emplace_back(own.point)[d] = size;
      for (std::size_t e = 0; all.empty() && e < d; ++e) {
        for (const Index size : {own.point[d], Index{1}}) {
          Point& both = points.emplace_back(own.point);
          both[d] = both[e] = size;
        }
      }
    }
    return points;
  }

  /// Drops the guards that always hold, and lists the points at which the function is to be compared with the case.
  void survey(Case& own) {
    std::vector<bool> can_fail(own.guards.size());
    std::vector<bool> is_told(own.guards.size());  // by a point at which all dimensions can stay free
    Point ones = own.point;
    for (std::size_t d = 0; d < own.point.size(); ++d) {
      if (own.dims[d].is_constant()) continue;
      ones[d] = 1;
      Point point = own.point;
      std::set<std::ptrdiff_t> degeneracies;
      for (const Index size : sizes_around(own.point[d])) {
        point[d] = size;
        own.bind(point);
        const double bytes = own.bytes();
        if (bytes > impossible_bytes) break;
        const std::ptrdiff_t small = own.small_sizes();
        bool is_telling = size < least_general_size || (small > 0 && degeneracies.insert(small).second);
        for (std::size_t i = 0; small == 0 && i < can_fail.size(); ++i) {
          if (own.guards[i].holds()) continue;
          const bool is_general = too_special(point) == too_special(own.point);
          is_telling = is_telling || (is_general && !is_told[i]);
          is_told[i] = is_told[i] || is_general;
          can_fail[i] = true;
        }
        if (is_telling && bytes <= affordable_bytes) waiting_.emplace_back(point, &own);
      }
    }
    waiting_.emplace_back(ones, &own);
    for (const Point& point : probes_of(own)) {
      own.bind(point);
      if (own.bytes() <= cheap_bytes) waiting_.emplace_back(point, &own);
    }
    Guards live;
    for (std::size_t i = 0; i < can_fail.size(); ++i) {
      if (can_fail[i]) live.push_back(own.guards[i]);
    }
    own.guards = std::move(live);
  }

  Case* case_for(const Point& point) {
    for (const auto& each : all | ranges::views::reverse) {
      each->bind(point);
      if (each->dims.have_values(point) && all_hold(each->guards)) return each.get();
    }
    return nullptr;
  }

  /// Compares the function at `point` with the case that would serve it, and adds a case if they differ or none would.
  /// `near` is the case that has proposed the point.
  void examine(const Point& point, const Case& near) {
    Recording recording{function_.stand_ins, {Recurrence::whole}};
    if (!function_.run(recording, point)) return;
    Case* const own = case_for(point);
    const std::optional<std::string> difference = own != nullptr ? own->difference_from(recording) : std::nullopt;
    if (own != nullptr && !difference) return;
    if (difference && own->small_sizes() == 0) refuse_dependence(*difference);

    if (all.size() == most_cases) refuse("it takes more than {} ways, depending on its sizes", most_cases);

    // It leaves as many dimensions free as it can.
    std::vector<bool> is_fixed = too_special(point);
    for (std::size_t d = 0; d < point.size(); ++d)
      is_fixed[d] = is_fixed[d] || (near.dims[d].is_constant() && near.point[d] == point[d]);
    for (int attempt = difference ? 1 : 0; attempt < 3; ++attempt) {
      for (std::size_t d = 0; d < point.size(); ++d)
        is_fixed[d] = is_fixed[d] || attempt == 2 || (attempt == 1 && near.point[d] != point[d]);
      try {
        add(point, is_fixed);
        return;
      } catch (const Pinned& pinned) {
        if (attempt == 2) refuse_dependence(pinned.name);
      } catch (const Unrecordable&) {
        if (difference || point == function_.example) throw;
        return;  // the file fails for such sizes
      }
    }
  }

  FreeFunction& function_;
  std::function<void(Case&)> translate_;
  std::deque<std::pair<Point, const Case*>> waiting_;  // points to examine, each with the case that has proposed it
};

}  // namespace fulmen::detail::graph

#pragma once

// A call's sizes are those of the real tensors that it is the first to use, and its integers such as a view's shape.
// One that has been seen to vary becomes a symbol. Nothing is inferred from that: each step gives the values.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include <c10/util/hash.h>

#include <fulmen/graph/trace/signature.hpp>

namespace fulmen::detail::graph {

/// The sizes for which a call's results have the layouts that were recorded.
struct SizePattern {
  Signature values;                  ///< The sizes when the call was recorded.
  std::vector<Size> formulas;        ///< What each must equal. Empty if all are constants.
  std::vector<std::size_t> binders;  ///< The places of those that give the next symbols their values.
  std::size_t symbols = 0;           ///< How many the step has after this call.
  Guards guards;
  bool is_pinned = false;        ///< LibTorch could not follow the symbols, so from this call on they stay as they are.
  std::uint64_t structure = 0;   ///< A hash of the path so far, apart from its sizes.
  std::uint64_t passed_for = 0;  ///< The version of the symbols that last met the guards.

  /// Whether a step's sizes fit the pattern. It binds the new symbols even if they do not.
  bool fits(const Signature& given, Symbols& all) {
    if (formulas.empty()) return are_equal(values, given) && meets_guards(all);
    for (std::size_t i = 0; i < binders.size(); ++i) {
      if (!Symbols::may_stand_for(given[binders[i]])) return false;
      all.bind(symbols - binders.size() + i, given[binders[i]]);
    }
    return std::ranges::equal(formulas, given, {}, &Size::value) && meets_guards(all);
  }

 private:
  bool meets_guards(const Symbols& all) {
    if (guards.empty() || passed_for == all.version()) return true;
    passed_for = all_hold(guards) ? all.version() : 0;
    return passed_for != 0;
  }
};

/// Remembers the sizes that each place in a step's code has had.
class SizeHistory {
 public:
  /// Which of a call's sizes have varied, this time included.
  std::vector<bool> varied(std::uint64_t structure, const Signature& values) {
    if (values.empty()) return {};
    if (seen_.size() == most_places) seen_.clear();
    Seen& seen = seen_[structure];
    if (seen.values.size() != values.size()) seen = {values, std::vector<bool>(values.size())};
    for (std::size_t i = 0; i < values.size(); ++i) seen.varied[i] = seen.varied[i] || seen.values[i] != values[i];
    return seen.varied;
  }

 private:
  struct Seen {
    Signature values;
    std::vector<bool> varied;
  };

  static constexpr std::size_t most_places = std::size_t{1} << 16U;

  std::unordered_map<std::uint64_t, Seen> seen_;
};

/// The symbolic sizes that a step has so far, by their present values.
class KnownSizes {
 public:
  /// Adds the products of neighbouring sizes too, which a view that merges dimensions asks for.
  void add(const Sizes& sizes) {
    if (sizes.are_constant()) return;
    for (std::size_t count = 1; count <= sizes.size(); ++count) {
      for (std::size_t d = 0; d + count <= sizes.size(); ++d) {
        const auto run = std::span{sizes}.subspan(d, count);
        if (!run.front().is_constant() || !run.back().is_constant()) add(sizes.product(d, d + count));
      }
    }
  }
  void add(const Size& size) { by_value_.try_emplace(size.value(), size); }

  [[nodiscard]] const Size* find(Index value) const {
    const auto found = by_value_.find(value);
    return found == by_value_.end() ? nullptr : &found->second;
  }

 private:
  std::unordered_map<Index, Size> by_value_;
};

/// Chooses the formulas of a new call. A size that equals a known one is taken to be that one. If a later step shows
/// that to be chance, it does not fit, and gets a recording that has a symbol for each.
class PatternMaker {
 public:
  PatternMaker(SizePattern& pattern, std::vector<bool> varied, Symbols& symbols, KnownSizes& known)
      : pattern_{pattern}, varied_{std::move(varied)}, symbols_{symbols}, known_{known} {
    pattern.formulas.assign(pattern.values.begin(), pattern.values.end());
  }
  PatternMaker(const PatternMaker&) = delete;
  PatternMaker& operator=(const PatternMaker&) = delete;
  ~PatternMaker() {
    if (std::ranges::all_of(pattern_.formulas, &Size::is_constant)) pattern_.formulas.clear();
  }

  /// The formulas of the next `count` sizes.
  std::vector<Size> integers(std::size_t count) {
    std::vector<Size> all;
    while (all.size() < count) all.push_back(choose(next_++));
    return all;
  }

  /// The next tensor's layout, as formulas. A stride that continues another dimension is derived from that one.
  View layout(View view) {
    const DimOrder order = view.order();
    for (Size& size : view.sizes) size = choose(next_++);
    for (std::size_t i = order.size(); i-- > 0;) {
      const std::size_t place = next_ + order[i];
      const auto continues = [&](std::size_t d) {
        return view.strides[d].value() * view.sizes[d].value() == pattern_.values[place];
      };
      const auto* const inner = std::find_if(order.begin() + i + 1, order.end(), continues);
      view.strides[order[i]] =
          inner == order.end() ? choose(place) : pattern_.formulas[place] = view.strides[*inner] * view.sizes[*inner];
    }
    next_ += order.size();
    return view;
  }

 private:
  /// The formula of one size: a constant unless it has varied, else a known size with its value, else a new symbol.
  const Size& choose(std::size_t place) {
    const Index value = pattern_.values[place];
    Size& formula = pattern_.formulas[place];
    if (pattern_.is_pinned || !varied_[place] || !Symbols::may_stand_for(value)) return formula;
    if (const Size* same = known_.find(value)) return formula = *same;
    symbols_.bind(pattern_.symbols, value);
    pattern_.binders.push_back(place);
    known_.add(formula = symbols_.symbol(pattern_.symbols++));
    return formula;
  }

  SizePattern& pattern_;
  std::vector<bool> varied_;
  Symbols& symbols_;
  KnownSizes& known_;
  std::size_t next_ = 0;
};

}  // namespace fulmen::detail::graph

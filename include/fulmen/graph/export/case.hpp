#pragma once

// One graph for a range of sizes. The sizes of tensors follow from the operations' rules. What the function's own code
// computes from a size, as in `view({2 * rows, -1})`, is an integer like any other, so its formula is found from
// samples.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include <fulmen/graph/export/free_function.hpp>
#include <fulmen/graph/export/outline.hpp>
#include <fulmen/graph/trace/numbers.hpp>

namespace fulmen::detail::graph {

/// Thrown for a call that holds only at the present sizes, since no formula gives its arguments at others.
struct Pinned {
  std::optional<c10::OperatorHandle> op;
  std::string name;
};

class Case {
 public:
  Point point;                 ///< Where it was traced.
  Sizes dims;                  ///< A symbol for each free dimension, or the one size that it serves.
  std::vector<Size> formulas;  ///< For each symbol, in earlier ones. That of a free dimension is the symbol itself.
  std::vector<std::optional<Size>> numbers;  ///< For each of the step's numbers, unless it is constant.
  Graph graph;
  Guards guards;

  /// Throws `Pinned` if a dimension cannot vary and `is_fixed` does not mark it. With `may_move`, it may be traced at a
  /// point near `around`.
  Case(FreeFunction& function, Point around, const std::vector<bool>& is_fixed, bool may_move)
      : point{std::move(around)}, function_{function}, recording_{function.stand_ins, {Recurrence::whole}} {
    show_variation(is_fixed);
    if (may_move) leave_coincidences();
    run_at_point(nullptr);
    outline_.emplace(recording_);
    find_dims();
    take_samples(is_fixed);
    find_formulas();
    trace_graph();
  }

  [[nodiscard]] Recording& recording() { return recording_; }

  /// Gives the symbols their values at a point.
  void bind(const Point& at) {
    for (std::size_t symbol = 0; symbol < formulas.size(); ++symbol) {
      const std::size_t d = dim_of(symbol);
      recording_.symbols().bind(symbol, d != none ? at[d] : formulas[symbol].value());
    }
  }

  /// The free dimension that a symbol stands for, or `none`.
  [[nodiscard]] std::size_t dim_of(std::size_t symbol) {
    const auto* const found =
        std::ranges::find_if(dims, [&](const Size& size) { return size.is_same(recording_.symbols().symbol(symbol)); });
    return found == dims.end() ? none : static_cast<std::size_t>(found - dims.begin());
  }

  /// The operation in which a run differs from what the symbols' present values make of this case.
  [[nodiscard]] std::optional<std::string> difference_from(const Recording& other) const {
    return outline_->difference_from(Outline{other});
  }

  /// Call it when a back end has asked all that it wants to know of the sizes.
  void close() {
    std::ranges::move(recording_.symbols().take_guards(/*stay_known=*/true), std::back_inserter(guards));
    for (const auto& call : outline_->path()) std::ranges::copy(call->sizes.guards, std::back_inserter(guards));
    // What is right for two sizes that differ stays right if they happen to agree, but for a size of 1.
    std::erase_if(guards, [](const Guard& guard) { return guard.test == Guard::Test::is_zero && !guard.answer; });
    add_sizes_of_graph();
  }

  // These two are for the symbols' present values.
  /// How many of the tensors' sizes are 1 or 0. Guards tell nothing there, since no symbol is expected to be.
  [[nodiscard]] std::ptrdiff_t small_sizes() const {
    return std::ranges::count_if(sizes_, [](const Size& size) { return size.value() < 2; });
  }
  [[nodiscard]] double bytes() const {
    double total = 0;
    for (const Value& value : graph.values)
      total += value.role == Value::Role::computed || value.role == Value::Role::input
                   ? static_cast<double>(value.bytes.value())
                   : 0;
    return total;
  }

 private:
  struct Sample {
    Point point;
    std::vector<Index> symbols;
    std::vector<StepNumber> numbers;
  };

  void run_at_point(const Path* known) {
    if (!function_.run(recording_, point, known)) refuse("LibTorch says: {}", function_.error);
  }

  /// A size becomes a symbol once the recorder has seen it vary.
  void show_variation(const std::vector<bool>& is_fixed) {
    run_at_point(nullptr);
    for (std::size_t d = 0; d < point.size(); ++d) {
      for (const bool is_far : {false, true}) {
        if (!is_fixed[d])
          neighbour_of(point, d, is_far, [&](const Point& other) { return function_.run(recording_, other); });
      }
    }
  }

  /// Whether a run at `other` makes exactly the calls of `path`.
  bool follows(const Path& path, const Point& other) {
    try {
      return function_.run(recording_, other, &path) && recording_.step().path == path;
    } catch (const Unrecordable&) {
      furthest_ = std::max(furthest_, std::min(recording_.step().path.size(), path.size() - 1));
      return false;
    }
  }

  /// Whether the calls that are recorded at one point are also those of another.
  bool serves(const Point& recorded, const Point& other) {
    return function_.run(recording_, recorded) && follows(Path{recording_.step().path}, other);
  }

  /// An integer that equals a known size is taken to be that one, as `2 * (h / 2)` is where `h` is even. So a point
  /// nearby may serve more sizes.
  void leave_coincidences() {
    for (std::size_t d = 0; d < point.size(); ++d) {
      for (const Index step : parity_steps) {
        for (const Index times : {1, 3, 5}) {
          Point other = point;
          other[d] += times * step;
          if (serves(point, other)) break;
          if (!serves(other, point)) continue;
          point = std::move(other);
          break;
        }
      }
    }
  }

  /// Reads `dims` from the path's first calls, which copy the inputs.
  void find_dims() {
    dims = Sizes{point};
    for (std::size_t i = 0; i < function_.dims.size(); ++i) {
      for (std::size_t d = 0; d < function_.dims[i].size(); ++d) {
        if (const std::size_t free = function_.dims[i][d]; free != none)
          dims[free] = outline_->path()[i]->inputs[0].sizes[d];
      }
    }
  }

  /// Notes the symbols' values and the step's numbers at points nearby, where the path must stay the same.
  void take_samples(const std::vector<bool>& is_fixed) {
    const Path& path = outline_->path();
    furthest_ = 0;
    const auto sample = [&](const Point& other) {
      if (std::ranges::count(samples_, other, &Sample::point) > 0) return true;
      if (!follows(path, other)) return false;
      const std::span<const Index> values = recording_.symbols().values().first(path.back()->sizes.symbols);
      samples_.push_back({other, {values.begin(), values.end()}, recording_.step().numbers});
      return true;
    };
    const auto pinned = [&] {
      const auto first = std::ranges::find_if(path, [](const auto& call) { return call->sizes.is_pinned; });
      const Call& call = first != path.end() ? **first : *path[furthest_];
      return Pinned{call.op, name_of(call)};
    };
    if (!sample(point)) throw pinned();
    for (std::size_t d = 0; d < point.size(); ++d) {
      for (const Index step : parity_steps) {
        Point other = point;
        other[d] += step;
        if (!is_fixed[d]) sample(other);
      }
    }
    for (const bool is_far : {false, true}) {
      for (std::size_t d = 0; d < point.size(); ++d) {
        furthest_ = 0;
        if (!is_fixed[d] && !neighbour_of(samples_.back().point, d, is_far, sample)) throw pinned();
      }
    }
  }

  [[nodiscard]] std::vector<Index> in_samples(const Size& size) {
    std::vector<Index> values;
    for (const Sample& sample : samples_) {
      for (std::size_t i = 0; i < sample.symbols.size(); ++i) recording_.symbols().bind(i, sample.symbols[i]);
      values.push_back(size.value());
    }
    return values;
  }

  /// Guesses the formula that has these values in the samples: a multiple of a known size plus a constant, or a rounded
  /// fraction of a known size.
  std::optional<Size> formula_for(const std::vector<Index>& wanted) {
    std::vector<Size> known = sizes_;
    for (const Size& a : dims) {
      for (const Size& b : dims) {
        known.insert(known.end(), {a * b, a + b, a - b, a * (b - 1)});
        for (const Size& c : dims) known.push_back(a * b * c);
      }
    }
    for (const bool is_quotient : {false, true}) {
      for (const Size& size : known) {
        const std::vector<Index> seen = in_samples(size);
        const auto [least, most] = std::ranges::minmax_element(seen);
        if (*least == *most) continue;
        const Index rise = wanted[most - seen.begin()] - wanted[least - seen.begin()];
        const Index slope = rise / (*most - *least);
        std::vector<Size> guesses{(size * slope) + (wanted[0] - (slope * seen[0]))};
        for (Index part = 2; is_quotient && part <= 64; ++part)
          guesses.insert(guesses.end(), {size / part, (size + (part - 1)) / part});
        for (Index tenths = 3; is_quotient && tenths < 40; ++tenths) guesses.push_back(size * tenths / 10);
        for (Index quarters = 3; is_quotient && quarters < 16; quarters += 2) guesses.push_back(size * quarters / 4);
        const auto found = std::ranges::find(guesses, wanted, [&](const Size& guess) { return in_samples(guess); });
        if (found != guesses.end()) return *found;
      }
    }
    return std::nullopt;
  }

  void find_formulas() {
    const Path& path = outline_->path();
    const auto require = [&](const std::optional<Size>& formula, const Call& call) {
      if (!formula) throw Pinned{std::nullopt, name_of(call)};
      return *formula;
    };
    for (const auto& call : path) {
      while (formulas.size() < call->sizes.symbols) {
        const Size symbol = recording_.symbols().symbol(formulas.size());
        formulas.push_back(dim_of(formulas.size()) != none ? symbol : require(formula_for(in_samples(symbol)), *call));
      }
      for (const Call::Made& made : call->made) add_sizes(made.meta.layout);
    }
    for (const StepNumber& number : samples_[0].numbers) {
      std::vector<Index> seen;
      bool varies = false;
      bool is_whole = true;
      for (const Sample& sample : samples_) {
        const double value = sample.numbers[numbers.size()].value;
        varies = varies || !same_bits(value, number.value);
        is_whole = is_whole && static_cast<double>(seen.emplace_back(std::llround(value))) == value;
      }
      numbers.emplace_back();
      if (!varies) continue;
      numbers.back() = require(is_whole ? formula_for(seen) : std::nullopt, *path[number.call]);
      outline_->formulas[{number.call, number.argument}] = *numbers.back();
    }
  }

  /// If numbers follow from sizes, traces at two points, whose difference shows where each number goes.
  void trace_graph() {
    std::optional<Trace> other;
    if (!outline_->formulas.empty()) {
      function_.run(recording_, samples_.back().point, &outline_->path());
      other.emplace(recording_.graph(), recording_.step().numbers, 0);
    }
    run_at_point(&outline_->path());
    graph = recording_.graph();
    if (!other) return;
    Trace own{graph, recording_.step().numbers, 0};
    if (!Generalization{*other, own}.apply())
      throw Pinned{std::nullopt, name_of(*outline_->path()[outline_->formulas.begin()->first.first])};
    graph = std::move(own.graph);
  }

  void add_sizes(const View& view) {
    for (const Size& size : view.sizes) {
      if (!size.is_constant() && texts_.insert(size.text()).second) sizes_.push_back(size);
    }
  }

  void add_sizes_of_graph() {
    for (const Node& node : graph.nodes) {
      for (const View& view : node.reads) add_sizes(view);
      for (const View& view : node.writes) add_sizes(view);
    }
  }

  FreeFunction& function_;
  Recording recording_;
  std::optional<Outline> outline_;
  std::vector<Sample> samples_;
  std::vector<Size> sizes_;      // its tensors' sizes that vary
  std::set<std::string> texts_;  // of `sizes_`
  std::size_t furthest_ = 0;     // the latest call at which a run has left its path
};

}  // namespace fulmen::detail::graph

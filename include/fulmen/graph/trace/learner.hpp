#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include <fulmen/graph/trace/registration.hpp>
#include <fulmen/graph/trace/shadow_run.hpp>

namespace fulmen::detail::graph {

/// Traces what is new in a step: a call that no known path has, or a segment that no program fits.
class Learner {
 public:
  explicit Learner(PendingStep& step) : step_{step} {}

  TraitsTable traits;
  Symbols symbols;
  Recurrence recurrence = Recurrence::as_libtorch;

  /// Runs a new call in the shadow run, and fills in its sizes and results. It has its signature and arguments already.
  void learn(Call& call) {
    const c10::impl::ExcludeDispatchKeyGuard unheard{call_key};
    if (call.traits != nullptr && !call.traits->is_aten) KernelCatchers<>::add_all();
    step_.inputs.watch();
    choose_sizes(call);
    trace(call.sizes.symbols, call.sizes.is_pinned, [&](ShadowRun& run) { run.learn(call); });
    call.sizes.guards = symbols.take_guards(/*stay_known=*/true);
  }

  /// The graph of the segment that the path's last call ends. The guards that come up from here on are its program's.
  Graph trace_segment() { return shadow(last_sizes().is_pinned).take_segment(); }

  /// The same for the last segment of a section.
  Graph trace_ending(const Ending& ending) {
    Graph graph;
    bool is_pinned = last_sizes().is_pinned;
    const auto done = c10::make_scope_exit([&] { shadow_.reset(); });
    trace(last_sizes().symbols, is_pinned, [&](ShadowRun& run) { graph = std::move(run).finish(ending); });
    return graph;
  }

  void end_section() noexcept { shadow_.reset(); }

 private:
  [[nodiscard]] const SizePattern& last_sizes() const {
    static const SizePattern at_start;
    return step_.path.empty() ? at_start : step_.path.back()->sizes;
  }

  /// The shadow run, brought up to the end of the path. One that `is_pinned` has plain sizes in place of symbols.
  ShadowRun& shadow(bool is_pinned) {
    if (!shadow_ || is_pinned != is_shadow_pinned_) {
      shadow_.emplace(traits, step_, !is_pinned, recurrence);
      is_shadow_pinned_ = is_pinned;
      symbols.forget_guards();
    }
    shadow_->follow_path();
    symbols.take_guards(/*stay_known=*/true);  // the path's calls have them
    return *shadow_;
  }

  /// Runs `action`. Some of LibTorch's code throws at a symbol, so after an error it pins them all and tries once more.
  /// An error of the step's own then comes again.
  void trace(std::size_t symbol_count, bool& is_pinned, c10::function_ref<void(ShadowRun&)> action) {
    try {
      action(shadow(is_pinned));
    } catch (const c10::Error&) {
      if (symbol_count == 0 || is_pinned) throw;
      ShadowRun& run = shadow(is_pinned = true);
      for (std::size_t i = 0; i < symbol_count; ++i) pin_sizes(symbols.symbol(i));
      action(run);
    }
  }

  /// Decides which of a new call's sizes are symbols. It walks the arguments in the order in which the matcher has
  /// listed their sizes.
  void choose_sizes(Call& call) {
    SizePattern& pattern = call.sizes;
    pattern.symbols = last_sizes().symbols;
    pattern.is_pinned = last_sizes().is_pinned;
    pattern.structure = last_sizes().structure;
    for (const std::int64_t word : call.signature)
      pattern.structure = c10::hash_combine(pattern.structure * 0x9e3779b97f4a7c15U, static_cast<std::uint64_t>(word));
    PatternMaker maker{pattern, history_.varied(pattern.structure, pattern.values), symbols,
                       shadow(pattern.is_pinned).known_sizes};
    std::size_t next_new = step_.path.empty() ? 0 : step_.path.back()->first_made + step_.path.back()->made.size();
    for (std::size_t i = 0; i < call.arguments.size(); ++i) {
      Argument& argument = call.arguments[i];
      if (call.traits != nullptr && call.traits->sizes[i] && (argument.value.isInt() || argument.value.isIntList())) {
        argument.sizes = maker.integers(argument.value.isInt() ? 1 : argument.value.toListRef().size());
        if (argument.value.isIntList())
          argument.value = argument.value.toIntList().copy();  // the caller uses its list again
        if (std::ranges::all_of(argument.sizes, &Size::is_constant)) argument.sizes.clear();
      }
      for (const std::size_t handle : argument.tensors) {
        if (handle != next_new) continue;
        View layout = View::of(step_.tensors[next_new++]);
        layout.offset = 0;
        call.inputs.push_back(maker.layout(layout));
      }
    }
  }

  PendingStep& step_;
  SizeHistory history_;
  std::optional<ShadowRun> shadow_;
  bool is_shadow_pinned_ = false;
};

}  // namespace fulmen::detail::graph

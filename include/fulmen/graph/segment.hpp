#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <fulmen/graph/backends/runtime/program.hpp>
#include <fulmen/graph/cache.hpp>
#include <fulmen/graph/trace/learner.hpp>
#include <fulmen/graph/trace/numbers.hpp>

namespace fulmen::detail::graph {

/// The calls of a path from one read to the next, or to the end. Mostly one program serves it. Another is made where
/// the step's numbers or sizes call for other kernels.
class Segment {
 public:
  struct Choice {
    Program& program;
    bool is_new;
  };

  /// `first_call` is where the segment begins in its path.
  Segment(const EngineOptions& options, std::size_t first_call)
      : variants_{options.max_recordings}, first_call_{first_call}, is_exact_{options.exact} {}

  /// Finds or makes the program for the present step.
  Choice program_for(const PendingStep& step, Symbols& symbols, c10::function_ref<Graph()> trace) {
    variants_.tick();
    const Variant* similar = nullptr;
    for (const auto& entry : variants_.all()) {
      Variant& variant = *entry.item;
      if (variant.kept_layouts != step.kept_layouts) continue;
      if (variant.passed_for != symbols.version() && !all_hold(variant.guards)) continue;
      variant.passed_for = symbols.version();
      if (variant.trace.serves(step.numbers)) {
        variants_.use(variant);
        return {*variant.program, false};
      }
      if (similar == nullptr) similar = &variant;
    }
    if (similar == nullptr && !variants_.can_make_room()) refuse(no_room);
    return {add(trace(), step, symbols, similar), true};
  }

  /// One for each program, the latest first.
  [[nodiscard]] std::vector<Explanation> explanations() const {
    std::vector<Explanation> all;
    for (const auto& entry : variants_.all()) all.push_back(entry.item->program->explanation());
    return all;
  }

 private:
  /// A program, and the numbers, sizes and layouts for which it holds.
  struct Variant {
    Trace trace;
    std::unique_ptr<Program> program;
    Guards guards;
    std::size_t kept_layouts;
    std::uint64_t passed_for = 0;  // the version of the symbols that last met the guards
  };

  /// Makes a program. It replaces `similar` if its numbers can become inputs, so that it serves that one's steps too.
  [[gnu::noinline]] Program& add(Graph graph, const PendingStep& step, Symbols& symbols, const Variant* similar) {
    Trace trace{graph, step.numbers, first_call_};
    const bool agrees = similar != nullptr && Generalization{similar->trace, trace}.apply();
    if (!agrees && !variants_.can_make_room()) refuse(no_room);
    const QuietFloats quiet;
    auto program = std::make_unique<Program>(agrees ? trace.graph : std::move(graph), is_exact_, step.kept);
    auto variant = std::make_unique<Variant>(
        Variant{std::move(trace), std::move(program), symbols.take_guards(/*stay_known=*/false), step.kept_layouts});
    return *variants_.add(std::move(variant), agrees ? similar : nullptr).program;
  }

  Cache<Variant> variants_;
  std::size_t first_call_;
  bool is_exact_;
};

}  // namespace fulmen::detail::graph

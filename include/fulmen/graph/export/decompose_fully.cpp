#include <fulmen/graph/export/decompose_fully.hpp>
#include <fulmen/graph/passes/dead_code.hpp>
#include <fulmen/graph/passes/decompose.hpp>

namespace fulmen::detail::graph {

/// For a call that is still there after decomposition.
[[noreturn]] static void refuse_call(const Node& call) {
  const c10::OperatorHandle& op = call.invocation->op;
  if (call.is_assertion) refuse("{} hands a tensor's value to the host", name_of(op));
  for (const std::vector<View>* views : {&call.reads, &call.writes}) {
    for (const View& view : *views) {
      if (view.is_empty()) refuse("{} works on an empty tensor", name_of(op));
      if (c10::isReducedFloatingType(view.type))
        refuse("{} uses {}. Export in float32, with autocast off", name_of(op), c10::toString(view.type));
    }
  }
  refuse("{} has no counterpart {}", name_of(op),
         row_of(op).rule == nullptr ? "that fulmen knows" : "for these arguments");
}

void decompose_fully(Graph& graph, const Target& target) {
  remove_empty_work(graph);
  remove_dead_code(graph);
  Decomposition{graph, target}.apply();
  remove_dead_code(graph);
  for (const Node& node : graph.nodes) {
    if (node.invocation && !target.takes_whole(node)) refuse_call(node);
  }
}

}  // namespace fulmen::detail::graph

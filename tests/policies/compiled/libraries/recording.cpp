// Built twice, as shared libraries with and without hidden symbols, for registration_test.cpp to load. It holds all
// that `Captured` has in common between libraries, and leaves out the trainer, which would take far longer to compile.

#include <memory>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/graph/trace/registration.hpp>

namespace {

namespace graph = fulmen::detail::graph;

struct Names {
  std::vector<std::string>& all;

  static void call(void* self, const graph::CaughtCall& caught) {
    static_cast<Names*>(self)->all.push_back("call " + caught.op.operator_name().name);
    caught.run();
  }
  void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack) const {
    all.push_back("run " + op.operator_name().name);
    op.redispatchBoxed(keys, &stack);
  }
};

}  // namespace

/// Squares a tensor as a recorded step would, and lists what was heard. False if the dispatch keys were not to be had.
extern "C" [[gnu::visibility("default")]] bool record_square(at::Tensor& tensor, std::vector<std::string>& heard) {
  if (graph::register_with_libtorch() == nullptr) return false;
  Names names{heard};
  const auto listener = std::make_shared<graph::CallListener>();
  listener->owner = &names;
  listener->call = Names::call;
  graph::CatchingCalls::Chain chain;
  const graph::CatchingCalls calls{listener, chain};
  const graph::CatchingKernels kernels{names};
  tensor = tensor.square();
  return true;
}

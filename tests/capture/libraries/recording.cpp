// Built twice, as shared libraries with and without hidden symbols, for registration_test.cpp to load. It holds all
// that `Captured` has in common between libraries, and leaves out the trainer, which would take far longer to compile.

#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/capture/interception.hpp>

namespace {

struct Names {
  std::vector<std::string>& all;

  void overhear(std::string_view name, std::string_view /*overload*/) const {
    all.push_back("call " + std::string{name});
  }
  void hear(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack& stack) const {
    all.push_back("run " + op.operator_name().name);
    op.redispatchBoxed(keys, &stack);
  }
};

}  // namespace

/// Squares a tensor as a recorded step would, and lists what was heard. False if the dispatch key was not to be had.
extern "C" [[gnu::visibility("default")]] bool record_square(at::Tensor& tensor, std::vector<std::string>& heard) {
  if (!fulmen::detail::capture::claim_recording_key()) return false;
  Names names{heard};
  const fulmen::detail::capture::Interception interception{names};
  tensor = tensor.square();
  return true;
}

#include <fulmen/policies/compiled/function.hpp>

namespace fulmen::detail::compiled {

void require_room(const at::Tensor& target, const at::Tensor& result) {
  if (target.sizes() == result.sizes() && target.dtype() == result.dtype()) return;
  misconfigured("[compile] the function returns {} {}, but into was given {} {}. Make the outputs with a plain call.",
                c10::toString(result.scalar_type()), c10::str(result.sizes()), c10::toString(target.scalar_type()),
                c10::str(target.sizes()));
}

void rethrow_with_cause(const c10::Error& error) {
  if (error.msg().find("inference tensor outside InferenceMode") == std::string::npos) throw;
  misconfigured(
      "[compile] the function writes to a tensor that was made in InferenceMode, which a compiled function leaves. "
      "Make that tensor outside the mode. A compiled function is no faster within it.");
}

}  // namespace fulmen::detail::compiled

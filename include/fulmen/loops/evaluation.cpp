#include <fulmen/loops/evaluation.hpp>

namespace fulmen::detail {

void refuse_to_join_outputs() {
  misconfigured(
      "[predict] these outputs cannot be sent to the other ranks. Return tensors, numbers or strings, or a struct "
      "whose "
      "batch_members lists all of it. Or return nothing, and write each rank's results in predict_step.");
}

}  // namespace fulmen::detail

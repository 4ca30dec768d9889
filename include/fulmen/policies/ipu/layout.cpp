#include <fulmen/policies/ipu/layout.hpp>

namespace fulmen::detail::ipu {

std::int64_t Layout::group_of(std::int64_t replica) const {
  return orthogonal ? replica % groups : replica / (replicas / groups);
}

}  // namespace fulmen::detail::ipu

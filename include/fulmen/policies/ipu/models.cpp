#include <fulmen/policies/ipu/models.hpp>

namespace fulmen::detail::ipu {

std::string ModelKey::name() const {
  return fmt::format("{}{}{}", stage, loader > 0 ? fmt::format(", loader {}", loader) : "",
                     tail_rows > 0 ? fmt::format(", leftover batch of {}", tail_rows) : "");
}

}  // namespace fulmen::detail::ipu

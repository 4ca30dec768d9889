#include <fulmen/base/text.hpp>
#include <fulmen/comm/error.hpp>

namespace fulmen {

DistributedError::DistributedError(std::string_view message, std::optional<int> rank)
    : std::runtime_error{detail::printable(message)}, rank_{rank} {}

}  // namespace fulmen

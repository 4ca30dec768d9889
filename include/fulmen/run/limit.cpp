#include <fulmen/base/text.hpp>
#include <fulmen/run/limit.hpp>

namespace fulmen {

std::string format_as(Limit limit) {
  return limit.count() ? fmt::to_string(*limit.count()) : detail::with_point(limit.fraction());
}

}  // namespace fulmen

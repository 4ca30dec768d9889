#include <fulmen/resume/wind_down.hpp>
#include <fulmen/tensor/differences.hpp>

namespace fulmen::detail {

void WindDown::stop_watching(const State& now) {
  patch_ = patch(now);
  before_ = {};
}

State::List WindDown::patch(const State& now) const {
  State::List all = is_watching() ? patch_between(now, before_).list() : State::List{};
  all.insert(all.end(), patch_.begin(), patch_.end());
  return all;
}

WindDown::WindDown() = default;

WindDown::WindDown(WindDown&&) noexcept = default;

WindDown& WindDown::operator=(WindDown&&) noexcept = default;

WindDown::~WindDown() = default;

}  // namespace fulmen::detail

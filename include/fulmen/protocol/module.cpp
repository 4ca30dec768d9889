#include <string>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/protocol/module.hpp>

namespace fulmen::detail {

RunContext& RunLink::run() const {
  if (context == nullptr) misconfigured("[context] there is no run. Call context() from a hook.");
  return *context;
}

}  // namespace fulmen::detail

namespace fulmen {

void Module::log(std::string_view name, const ScalarValue& value, const LogOptions& options) const {
  if (link_.value.diverted_logs != nullptr) {
    link_.value.diverted_logs->push_back({std::string{name}, detail::snapshot_of(value), options});
  } else if (link_.value.context != nullptr) {
    link_.value.context->log(name, value, options);
  }
}

c10::Device Module::device() const {
  if (link_.value.context != nullptr && link_.value.diverted_logs == nullptr) return link_.value.context->device();
  if (const auto own = parameters(); !own.empty()) return own.front().device();
  return link_.value.context != nullptr ? link_.value.context->device() : c10::Device{c10::kCPU};
}

void Module::save_hyperparameters(State values) {
  if (!values.is<State::Dict>()) {
    detail::misconfigured("[save_hyperparameters] needs named values, such as {{{{\"width\", 64}}}}.");
  }
  hparams_ = std::move(values);
}

}  // namespace fulmen

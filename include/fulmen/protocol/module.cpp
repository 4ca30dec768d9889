#include <string>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/protocol/module.hpp>

namespace fulmen {

RunContext& detail::RunLink::run() const {
  if (context == nullptr) misconfigured("[context] there is no run. Call context() from a hook.");
  return *context;
}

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

void AttachedModules::attach(torch::nn::Module& root) {
  if (auto* own = root.as<Module>()) attach(own->link_.value, nullptr);
  for (const auto& nested : root.modules(/*include_self=*/false)) {
    if (auto* own = nested->as<Module>()) attach(own->link_.value, nested);
  }
}

void AttachedModules::attach(DataModule& data) { attach(data.link_.value, nullptr); }

void AttachedModules::divert_logs(std::vector<LogCall>* calls) noexcept {
  for (const Attached& each : attached_) each.link->diverted_logs = calls;
}

void AttachedModules::detach() noexcept {
  for (; !attached_.empty(); attached_.pop_back()) *attached_.back().link = attached_.back().earlier;
}

void AttachedModules::attach(detail::RunLink& link, std::shared_ptr<torch::nn::Module> owner) {
  attached_.push_back({&link, std::exchange(link, {.context = &run_}), std::move(owner)});
}

}  // namespace fulmen

#include <utility>

#include <fulmen/protocol/attached_modules.hpp>

namespace fulmen {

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

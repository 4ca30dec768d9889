#include <algorithm>
#include <type_traits>

#include <fulmen/resume/repeats.hpp>

namespace fulmen::detail {

RepeatedAdditions::RepeatedAdditions(torch::optim::Optimizer& optimizer, std::size_t configured_groups)
    : optimizer_{&optimizer} {
  for (const auto& group : optimizer.param_groups()) {
    sizes_.push_back(group.params().size());
    for (const at::Tensor& parameter : group.params()) {
      known_.insert(parameter.unsafeGetTensorImpl());
      const auto state = optimizer.state().find(parameter.unsafeGetTensorImpl());
      if (sizes_.size() <= configured_groups || state == optimizer.state().end()) continue;
      held_.emplace_back(state->first, std::move(state->second));
      optimizer.state().erase(state);
    }
  }
}

RepeatedAdditions::~RepeatedAdditions() {
  for (auto& [key, state] : held_) optimizer_->state()[key] = std::move(state);
  const auto is_known = [&](const at::Tensor& parameter) { return known_.contains(parameter.unsafeGetTensorImpl()); };
  std::vector<torch::optim::OptimizerParamGroup> groups;
  for (auto& group : optimizer_->param_groups()) {
    std::vector<at::Tensor>& all = group.params();
    const bool is_new = groups.size() >= sizes_.size();
    const auto first_new =
        all.begin() + static_cast<std::ptrdiff_t>(is_new ? 0 : std::min(sizes_[groups.size()], all.size()));
    all.erase(std::remove_if(first_new, all.end(), is_known), all.end());
    if (!is_new || !all.empty()) groups.push_back(group);
  }
  if (groups.size() < optimizer_->param_groups().size()) optimizer_->param_groups().swap(groups);
}

}  // namespace fulmen::detail

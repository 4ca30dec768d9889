#include <algorithm>
#include <utility>

#include <fulmen/resume/saved_run.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

std::vector<at::Tensor> SavedOptimizer::parameters() const {
  std::vector<at::Tensor> all;
  for (const auto& group : groups(entry)) all.insert(all.end(), group.begin(), group.end());
  return distinct(all);
}

ResumeRecord::ResumeRecord() = default;

ResumeRecord::~ResumeRecord() = default;

SavedRun::SavedRun(RunContext& its_context, RunState& its_state, torch::nn::Module& its_module,
                   ResumeRecord& its_record, const std::vector<ConfiguredOptimizer>& its_setups, Ranks its_ranks)
    : run{its_context},
      state{its_state},
      module{its_module},
      record{its_record},
      configured{its_setups},
      ranks{its_ranks} {}

SavedRun::SavedRun(SavedRun&&) noexcept = default;

SavedRun::~SavedRun() = default;

void SavedRun::add(Party party) {
  if (party.role == Party::Role::callback) {
    const std::string key = party.key;
    const auto is_taken = [&](const Party& other) { return other.role == party.role && other.key == party.key; };
    for (int earlier = 1; std::ranges::any_of(parties, is_taken); ++earlier)
      party.key = fmt::format("{}#{}", key, earlier);
  }
  parties.push_back(std::move(party));
}

void SavedRun::add(const SavedOptimizer& optimizer) { optimizers.push_back(optimizer); }

}  // namespace fulmen::detail

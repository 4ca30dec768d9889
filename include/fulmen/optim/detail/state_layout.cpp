#include <utility>

#include <fulmen/base/text.hpp>
#include <fulmen/optim/detail/state_layout.hpp>

namespace fulmen::detail {

void OptimizerStateBuilder::add_parameter(State entry) {
  if (!entry.is_none()) entries_.emplace_back(std::to_string(next_index_), std::move(entry));
  indices_.emplace_back(next_index_++);
}

void OptimizerStateBuilder::close_group(State options) {
  options["params"] = std::exchange(indices_, {});
  groups_.push_back(std::move(options));
}

State OptimizerStateBuilder::finish(std::string_view kind) && {
  return State{{"state", std::move(entries_)}, {"param_groups", std::move(groups_)}, {"kind", kind}};
}

void check_optimizer_kind(const State& state, std::string_view kind) {
  std::string saved{kind};
  if (const State* name = state.find("kind")) {
    saved = name->as<std::string>();
  } else {  // Written by Python, where only this option tells Adam from AdamW.
    for (const State& group : state.at("param_groups").list()) {
      if (const State* decoupled = group.find("decoupled_weight_decay")) {
        saved = decoupled->as<bool>() ? "AdamW" : "Adam";
      }
    }
  }
  if (saved != kind) {
    throw StateError{
        fmt::format("[{}] the state was saved by {}. Resume with the same kind of optimizer.", kind, printable(saved))};
  }
}

std::unordered_map<std::string, const State*> entries_by_index(const State& entries) {
  std::unordered_map<std::string, const State*> found;
  if (entries.is<State::List>()) {
    for (const State& entry : entries.list()) found.emplace(std::to_string(found.size()), &entry);
  } else {
    for (const auto& [index, entry] : entries.dict()) found.emplace(index, &entry);
  }
  return found;
}

std::vector<SavedGroup> split_saved_groups(const State& state) {
  auto entries = entries_by_index(state.at("state"));
  std::vector<SavedGroup> groups;
  for (const State& options : state.at("param_groups").list()) {
    SavedGroup& group = groups.emplace_back();
    group.options = &options;
    for (const State& index : options.at("params").list()) {
      const State* entry = entries[std::to_string(index.as<std::int64_t>())];
      const bool is_empty = entry == nullptr || entry->is_none() || entry->dict().empty();
      group.entries.push_back(is_empty ? nullptr : entry);
    }
  }
  return groups;
}

}  // namespace fulmen::detail

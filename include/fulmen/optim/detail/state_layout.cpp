#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/scalar_tensor.h>
#include <fmt/format.h>

#include <fulmen/base/text.hpp>
#include <fulmen/optim/detail/state_layout.hpp>

namespace fulmen::detail {

namespace {

at::Tensor with_saved_values(const at::Tensor& saved) {
  return fetch_saved_tensor != nullptr ? (*fetch_saved_tensor)(saved) : saved;
}

}  // namespace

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

void FieldWriter::shaped(std::string_view name, const std::deque<at::Tensor>& values, at::IntArrayRef /*sizes*/) {
  state[name] = State::List(values.begin(), values.end());
}

void FieldReader::optional(std::string_view name, bool& value) const {
  value = state->contains(name) && at(name).as<bool>();
}

void FieldReader::buffer(std::string_view name, at::Tensor& value, bool required) const {
  if (required || has(name)) value = filled(name, at::empty_like(parameter), at(name));
}

void FieldReader::shaped(std::string_view name, at::Tensor& value, at::IntArrayRef sizes) const {
  if (has(name)) value = filled(name, at::empty(sizes, parameter.options()), at(name));
}

void FieldReader::shaped(std::string_view name, std::deque<at::Tensor>& values, at::IntArrayRef sizes) const {
  if (!has(name)) return;
  for (const State& saved : at(name).list()) {
    values.push_back(filled(name, at::empty(sizes, parameter.options()), saved));
  }
}

bool FieldReader::has(std::string_view name) const { return state->contains(name) && !at(name).is_none(); }

const State& FieldReader::at(std::string_view name) const {
  if (!state->contains(name)) fail(name, "is missing. Was it saved by another kind of optimizer?");
  return state->at(name);
}

double FieldReader::number(std::string_view name, const State& saved) const {
  if (!saved.is<at::Tensor>()) return saved.as<double>();
  const auto tensor = saved.as<at::Tensor>();
  if (tensor.numel() != 1) fail(name, "is not a single number");
  return with_saved_values(tensor).item<double>();
}

at::Tensor FieldReader::filled(std::string_view name, const at::Tensor& target, const State& saved) const {
  const auto source =
      saved.is<at::Tensor>() ? saved.as<at::Tensor>() : at::scalar_tensor(saved.as<double>(), at::kDouble);
  if (source.sizes() != target.sizes()) {
    fail(name, fmt::format("has shape {}, but {} is needed", c10::str(source.sizes()), c10::str(target.sizes())));
  }
  return target.copy_((source.is_sparse() ? source.to_dense() : with_saved_values(source)).detach());
}

void FieldReader::fail(std::string_view name, std::string_view problem) const {
  throw StateError{fmt::format("[{}] in the state, '{}' {}", kind, name, problem)};
}

}  // namespace fulmen::detail

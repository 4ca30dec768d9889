#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <fulmen/base/text.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

std::int64_t saved_count(const State& state, std::string_view key, std::int64_t most) {
  const auto value = state.at(key).as<std::int64_t>();
  if (value < 0 || value > most) throw StateError{fmt::format("in the state, '{}' cannot be {}", key, value)};
  return value;
}

State take_entry(State& state, std::string_view key) {
  if (!state.contains(key)) return {};
  State taken = std::move(state[key]);
  State::Dict rest = state.dict();
  std::erase_if(rest, [&](const auto& entry) { return entry.first == key; });
  state = std::move(rest);
  return taken;
}

const State& saved_element(const State& list, std::size_t index) {
  if (index >= list.list().size()) throw StateError{"a list in the state is too short"};
  return list.list()[index];
}

}  // namespace fulmen::detail

namespace fulmen {

State::State(std::string value) : value_{std::move(value)} {}

State::State(std::string_view value) : value_{std::string{value}} {}

State::State(const char* value) : value_{std::string{value}} {}

State::State(at::Tensor value) {
  if (value.defined()) value_ = std::move(value);
}

State::State(List value) : value_{std::move(value)} {}

State::State(Dict value) : value_{std::move(value)} { make_index(); }

State::State(std::initializer_list<std::pair<std::string, State>> entries) : State(Dict(entries)) {}

State::State(const State& other) : value_{other.value_} { make_index(); }

State::State(State&&) noexcept = default;

State::~State() = default;

State& State::operator=(State other) noexcept {
  value_ = std::move(other.value_);
  index_ = std::move(other.index_);
  return *this;
}

const State* State::find(std::string_view key) const {
  if (!is<Dict>()) return nullptr;
  if (index_) {
    const auto indexed = index_->find(key);
    return indexed == index_->end() ? nullptr : indexed->second;
  }
  const auto found = std::ranges::find(dict(), key, &Dict::value_type::first);
  return found == dict().end() ? nullptr : &found->second;
}

const State& State::at(std::string_view key) const {
  if (const State* found = find(key)) return *found;
  throw StateError{fmt::format("the state has no entry '{}'", detail::printable(key))};
}

State& State::operator[](std::string_view key) {
  if (is_none()) value_ = Dict{};
  if (!is<Dict>()) mismatch(Value{Dict{}}.index());
  if (const State* found = find(key)) return const_cast<State&>(*found);
  auto& [name, value] = std::get<Dict>(value_).emplace_back(key, State{});
  if (index_) {
    index_->emplace(name, &value);
  } else {
    make_index();
  }
  return value;
}

void State::mismatch(std::size_t wanted) const {
  constexpr std::array kinds{"nothing",  "a bool",   "an integer", "a number",
                             "a string", "a tensor", "a list",     "a dictionary"};
  throw StateError{fmt::format("expected {} in the state, found {}", kinds.at(wanted), kinds.at(value_.index()))};
}

void State::make_index() {
  constexpr std::size_t few_entries = 64;
  if (!is<Dict>() || dict().size() <= few_entries) return;
  index_ = std::make_unique<Index>();
  for (const auto& [name, value] : dict()) index_->emplace(name, &value);
}

}  // namespace fulmen

#include <fulmen/base/passwords.hpp>
#include <fulmen/tensor/secret.hpp>

namespace fulmen {

State detail::masked(const State& state) {
  if (state.is<std::string>()) return without_passwords(state.as<std::string>());
  if (state.is<State::List>()) {
    State::List elements;
    for (const State& element : state.list()) elements.push_back(masked(element));
    return elements;
  }
  if (!state.is<State::Dict>()) return state;
  State::Dict entries;
  for (const auto& [key, value] : state.dict()) entries.emplace_back(without_passwords(key), masked(value));
  return entries;
}

Secret::operator State() const { return text_.empty() ? State("") : State(detail::secret_mask); }

}  // namespace fulmen

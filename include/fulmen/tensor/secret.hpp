#pragma once

#include <string>
#include <utility>

#include <fulmen/base/passwords.hpp>
#include <fulmen/base/prebuilt.hpp>
#include <fulmen/tensor/state.hpp>

namespace fulmen {

/// Text that is never recorded, such as a token. In a config or among hyperparameters it is written as `***`.
class Secret {
 public:
  Secret() = default;
  Secret(std::string text) : text_{std::move(text)} {}
  Secret(const char* text) : text_{text != nullptr ? text : ""} {}

  /// The text itself.
  [[nodiscard]] const std::string& reveal() const noexcept { return text_; }

  operator State() const { return text_.empty() ? State("") : State(detail::secret_mask); }

 private:
  std::string text_;
};

namespace detail {

/// Hyperparameters as they are recorded: with a mask for the password of each URL, at any depth.
FULMEN_DETAIL_PREBUILT State masked(const State& state) {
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

}  // namespace detail
}  // namespace fulmen

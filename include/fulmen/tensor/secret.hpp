#pragma once

#include <string>
#include <utility>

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

  operator State() const;

 private:
  std::string text_;
};

namespace detail {

/// Hyperparameters as they are recorded: with a mask for the password of each URL, at any depth.
State masked(const State& state);

}  // namespace detail
}  // namespace fulmen

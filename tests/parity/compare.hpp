#pragma once

#include <cmath>
#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "cases.hpp"

namespace parity {

/// The first place where two values differ by more than `tolerance`, or nothing. NaN equals nothing.
inline std::string first_difference(const std::string& where, const Json& got, const Json& wanted, double tolerance) {
  if (!wanted.is_structured() || got.type() != wanted.type() || got.size() != wanted.size()) {
    const bool numbers = got.is_number() && wanted.is_number();
    if (numbers ? std::abs(got.get<double>() - wanted.get<double>()) <= tolerance : got == wanted) return "";
    return fmt::format("{} is {}, but Lightning has {} (tolerance {})", where, got.dump(), wanted.dump(), tolerance);
  }
  std::size_t index = 0;
  for (const auto& [key, value] : wanted.items()) {
    const Json own = got.is_array() ? got.at(index++) : got.value(key, Json{});
    std::string found = first_difference(fmt::format("{}[{}]", where, key), own, value, tolerance);
    if (!found.empty()) return found;
  }
  return "";
}

/// A line for each key of `expected` that the outcome of `replay` does not meet.
inline std::vector<std::string> differences(const Case& recorded, const Json& outcome) {
  const std::map<std::string, double> tolerances{
      {"callback_metrics", recorded.tolerance},
      {"current_epoch", 0},
      {"final_lr", 1e-9},
      {"global_step", 0},
      {"loss_scales", 0},
      {"lrs", 1e-9},
      {"output_dtype", 0},
      {"parameters", recorded.tolerance},
      {"val_losses", recorded.tolerance},
      {"validations", 0},
  };
  if (!recorded.expected.is_object() || recorded.expected.empty()) throw BadCase{"the case expects nothing."};
  std::vector<std::string> lines;
  for (const auto& [key, wanted] : recorded.expected.items()) {
    if (!tolerances.contains(key)) throw BadCase{fmt::format("expected has the unknown key '{}'.", key)};
    std::string found = first_difference(key, outcome.value(key, Json{}), wanted, tolerances.at(key));
    if (!found.empty()) lines.push_back(std::move(found));
  }
  return lines;
}

}  // namespace parity

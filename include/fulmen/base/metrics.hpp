#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>

#include <fulmen/base/text.hpp>

namespace fulmen {
namespace detail {

/// The names of some named values as one text, for messages.
std::string listed_names(const auto& values) {
  std::string text;
  for (const auto& [name, value] : values) text += (text.empty() ? "" : ", ") + name;
  return values.empty() ? "nothing" : text;
}

}  // namespace detail

/// Numbers by name, in alphabetical order.
class Metrics {
 public:
  Metrics();
  Metrics(const Metrics&);
  Metrics& operator=(const Metrics&);
  Metrics(Metrics&&) noexcept;
  Metrics& operator=(Metrics&&) noexcept;
  ~Metrics();
  Metrics(std::initializer_list<std::pair<const std::string, double>> values);

  /// The value of that name. If there is none, `std::out_of_range` lists the names that there are.
  [[nodiscard]] double at(std::string_view name) const;
  /// The value of that name, if there is one.
  [[nodiscard]] std::optional<double> find(std::string_view name) const;
  /// Whether there is a value of that name.
  [[nodiscard]] bool contains(std::string_view name) const { return values_.contains(name); }
  /// The value of that name, added as 0 if absent.
  double& operator[](const std::string& name);

  /// Iteration gives pairs of name and value.
  [[nodiscard]] auto begin() const { return values_.begin(); }
  /// The end of the pairs.
  [[nodiscard]] auto end() const { return values_.end(); }
  /// The number of values.
  [[nodiscard]] std::size_t size() const { return values_.size(); }
  /// Whether there is no value.
  [[nodiscard]] bool empty() const { return values_.empty(); }

  friend bool operator==(const Metrics&, const Metrics&) = default;

  /// Prints `name value` pairs, separated by commas.
  friend std::ostream& operator<<(std::ostream& stream, const Metrics& metrics) {
    const char* separator = "";
    for (const auto& [name, value] : metrics)
      stream << std::exchange(separator, ", ") << detail::printable(name) << ' ' << value;
    return stream;
  }

 private:
  std::map<std::string, double, std::less<>> values_;
};

}  // namespace fulmen

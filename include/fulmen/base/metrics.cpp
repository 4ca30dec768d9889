#include <stdexcept>

#include <fmt/format.h>

#include <fulmen/base/metrics.hpp>

namespace fulmen {

Metrics::Metrics(std::initializer_list<std::pair<const std::string, double>> values) : values_{values} {}

double Metrics::at(std::string_view name) const {
  if (const auto value = find(name)) return *value;
  throw std::out_of_range{
      detail::printable(fmt::format("no metric is named '{}'. Logged: {}.", name, detail::listed_names(values_)))};
}

std::optional<double> Metrics::find(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::nullopt : std::optional{found->second};
}

// Defined here, so that users' files need not instantiate the map's members.
Metrics::Metrics() = default;
Metrics::Metrics(const Metrics&) = default;
Metrics& Metrics::operator=(const Metrics&) = default;
Metrics::Metrics(Metrics&&) noexcept = default;
Metrics& Metrics::operator=(Metrics&&) noexcept = default;
Metrics::~Metrics() = default;

double& Metrics::operator[](const std::string& name) { return values_[name]; }

}  // namespace fulmen

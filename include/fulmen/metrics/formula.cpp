#include <algorithm>

#include <fulmen/metrics/formula.hpp>

namespace fulmen {

MetricFormula::MetricFormula(const char* name, Compute compute, Merge merge, std::optional<Mode> better) noexcept
    : name_{name}, compute_{compute}, merge_{merge}, better_{better} {
  const std::scoped_lock lock{mutex()};
  known().push_back(this);
}

MetricFormula::~MetricFormula() {
  const std::scoped_lock lock{mutex()};
  std::erase(known(), this);
}

const MetricFormula* MetricFormula::find(std::string_view name) {
  const std::scoped_lock lock{mutex()};
  const auto found = std::ranges::find(known(), name, &MetricFormula::name_);
  return found != known().end() ? *found : nullptr;
}

std::vector<const MetricFormula*>& MetricFormula::known() {
  static std::vector<const MetricFormula*> formulas;
  return formulas;
}

std::mutex& MetricFormula::mutex() {
  static std::mutex guard;
  return guard;
}

}  // namespace fulmen

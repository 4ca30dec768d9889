#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

#include <ATen/ops/cat.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/text.hpp>
#include <fulmen/metrics/metric.hpp>
#include <fulmen/metrics/stock_formulas.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {

namespace {

/// Every `MetricFormula` that exists, so that a saved metric can find its own by name.
struct FormulaRegistry {
  std::mutex mutex;
  std::vector<const MetricFormula*> formulas;
};

FormulaRegistry& formula_registry() {
  static FormulaRegistry registry;
  return registry;
}

}  // namespace

MetricFormula::MetricFormula(const char* name, Compute compute, Merge merge, std::optional<Mode> better) noexcept
    : name_{name}, compute_{compute}, merge_{merge}, better_{better} {
  const std::scoped_lock lock{formula_registry().mutex};
  formula_registry().formulas.push_back(this);
}

MetricFormula::~MetricFormula() {
  const std::scoped_lock lock{formula_registry().mutex};
  std::erase(formula_registry().formulas, this);
}

const MetricFormula* MetricFormula::find(std::string_view name) {
  FormulaRegistry& registry = formula_registry();
  const std::scoped_lock lock{registry.mutex};
  const auto found = std::ranges::find(registry.formulas, name, &MetricFormula::name_);
  return found != registry.formulas.end() ? *found : nullptr;
}

Metric::Metric(const MetricFormula& formula, const at::Tensor& statistics)
    : formula_{&formula}, parts_{detail::copy_of(statistics, at::kDouble)} {}

Metric& Metric::operator+=(Metric other) {
  if (other.empty()) return *this;
  if (empty()) return *this = std::move(other);
  require_same_kind(other);
  // What a checkpoint gave is on the host. Were it to stay there, each batch would wait for its device.
  if (const c10::Device device = other.parts_.front().device(); parts_.front().is_cpu() && !device.is_cpu()) {
    for (at::Tensor& part : parts_) part = detail::upload(part, device);
  }
  for (const at::Tensor& part : other.parts_) {
    at::Tensor nearby = detail::upload(part, parts_.front().device());
    if (formula_->merge_ == MetricFormula::concatenate) {
      parts_.push_back(std::move(nearby));  // joined only when read, so that a step's cost does not grow
    } else {
      parts_.front() = formula_->merge_(parts_.front(), nearby);
    }
  }
  return *this;
}

at::Tensor Metric::compute() const {
  if (empty()) detail::misconfigured("[Metric] there is nothing to compute: add a batch's metric first.");
  try {
    return formula_->compute_(statistics().cpu());
  } catch (const c10::Error& error) {
    if (!loaded_) throw;
    throw StateError{fmt::format("the saved statistics of '{}' do not fit its formula: {}", formula_->name_,
                                 error.what_without_backtrace())};
  }
}

double Metric::value() const {
  const at::Tensor values = compute();
  if (values.numel() != 1) detail::misconfigured("[Metric] this metric has {} values: use compute().", values.numel());
  return values.item<double>();
}

State Metric::state_dict() const {
  return empty() ? State{} : State{{"formula", formula_->name_}, {"statistics", statistics().cpu()}};
}

void Metric::load_state_dict(const State& state) {
  detail::stock_formulas();  // a checkpoint or another rank may name one before this process has used it
  if (state.is_none()) {
    *this = {};
    return;
  }
  const auto name = state.at("formula").as<std::string>();
  const MetricFormula* known = MetricFormula::find(name);
  if (known == nullptr)
    throw StateError{fmt::format("this program defines no metric formula '{}'", detail::printable(name))};
  const MetricFormula& formula = *known;
  const auto saved = state.at("statistics").as<at::Tensor>();
  if (saved.is_sparse() || (formula.merge_ == MetricFormula::concatenate && saved.dim() == 0)) {
    throw StateError{fmt::format("the saved statistics of '{}' do not fit its formula", formula.name_)};
  }
  *this = {formula, saved};
  loaded_ = true;
}

at::Tensor Metric::statistics() const { return parts_.size() == 1 ? parts_.front() : at::cat(parts_); }

void Metric::require_same_kind(const Metric& other) const {
  if (formula_->in_lightning_->name_ != other.formula_->in_lightning_->name_) {
    detail::misconfigured("[Metric] cannot add '{}' to '{}'. Log each kind of metric under its own name.",
                          other.formula_->name_, formula_->name_);
  }
  const auto shape = [this](const at::Tensor& part) {
    return formula_->merge_ == MetricFormula::concatenate ? part.sizes().slice(1) : part.sizes();
  };
  if (shape(parts_.front()) != shape(other.parts_.front())) {
    detail::misconfigured(
        "[Metric] the batches of '{}' differ in their number of classes or outputs. Log each kind "
        "of data under its own name.",
        formula_->name_);
  }
}

}  // namespace fulmen

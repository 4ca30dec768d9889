#pragma once

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include <torch/nn/module.h>

#include <fulmen/core/context.hpp>
#include <fulmen/core/traits.hpp>

namespace fulmen {
namespace detail {

/// What a run lends to a module.
struct Loan {
  RunContext* context = nullptr;
  LogBuffer* buffer = nullptr;  ///< If set, `log` writes here and not to the run.
  mutable bool asked = false;   ///< The borrower has called `context()`.

  [[nodiscard]] RunContext& run() const {
    if (context == nullptr) misconfigured("[context] there is no run. Call context() from a hook.");
    if (buffer != nullptr) asked = true;  // a borrower with a buffer has its thread to itself
    return *context;
  }
};

}  // namespace detail

/// A `torch::nn::Module` that can log and reach its run. It adds nothing virtual: hooks are ordinary members.
class Module : public torch::nn::Module {
 public:
  using torch::nn::Module::Module;

  /// Records a number, a one-element tensor or a metric. It never waits for a device; outside a run it does nothing.
  void log(std::string_view name, const ScalarValue& value, const LogOptions& options = {}) const {
    if (parts_.value.buffer != nullptr) {
      parts_.value.buffer->push_back({std::string{name}, value.snapshot(), options});
    } else if (parts_.value.context != nullptr) {
      parts_.value.context->log(name, value, options);
    }
  }

  /// Inside a module `log` hides the logarithm; this overload says so.
  template <class T>
  T log(const T& value) const {
    static_assert(sizeof(T) == 0,
                  "fulmen: log(name, value) records a metric. For the logarithm write torch::log or std::log.");
    return value;
  }

  /// The run that the module is in.
  [[nodiscard]] RunContext& context() const { return parts_.value.run(); }

  /// Where the module computes: the device of its parameters, or else the run's.
  [[nodiscard]] c10::Device device() const {
    if (parts_.value.context != nullptr && parts_.value.buffer == nullptr) return parts_.value.context->device();
    if (const auto own = parameters(); !own.empty()) return own.front().device();
    return parts_.value.context != nullptr ? parts_.value.context->device() : c10::Device{c10::kCPU};
  }

  /// Keeps the values that the module was built from, for checkpoints and loggers.
  void save_hyperparameters(State values) {
    if (!values.is<State::Dict>()) {
      detail::misconfigured("[save_hyperparameters] needs named values, such as {{{{\"width\", 64}}}}.");
    }
    hparams_ = std::move(values);
  }
  /// What `save_hyperparameters` kept, or nothing.
  [[nodiscard]] const State& hparams() const { return hparams_; }

 private:
  friend struct detail::Inside;

  detail::NotCopied<detail::Loan> parts_;
  State hparams_;
};

/// An optional base for a data module that wants to reach its run.
class DataModule {
 public:
  /// The run that uses the data module.
  [[nodiscard]] RunContext& context() const { return parts_.value.run(); }

 private:
  friend struct detail::Inside;

  detail::NotCopied<detail::Loan> parts_;
};

namespace detail {

/// Lends a run, and perhaps a buffer, to modules for as long as it lives.
class Lender {
 public:
  explicit Lender(RunContext& run, LogBuffer* buffer = nullptr) : offer_{&run, buffer} {}
  Lender(const Lender&) = delete;
  Lender& operator=(const Lender&) = delete;
  ~Lender() { take_back(); }

  void take_back() noexcept {
    for (; !lent_.empty(); lent_.pop_back()) *lent_.back().loan = lent_.back().earlier;
  }

  /// Lends to the module and to all that it holds.
  void lend(torch::nn::Module& root) {
    if (auto* own = root.as<Module>()) lend(Inside::parts(*own).value, nullptr);
    for (const auto& nested : root.modules(/*include_self=*/false)) {
      if (auto* own = nested->as<Module>()) lend(Inside::parts(*own).value, nested);
    }
  }
  void lend(DataModule& data) { lend(Inside::parts(data).value, nullptr); }

  /// Whether a module that was lent the buffer has reached past it, through `context()`.
  [[nodiscard]] bool context_was_asked_for() const {
    return std::ranges::any_of(lent_, [](const Lent& lent) { return lent.loan->asked; });
  }

 private:
  struct Lent {
    Loan* loan;
    Loan earlier;
    std::shared_ptr<torch::nn::Module> owner;  // a submodule may be replaced during the run
  };

  void lend(Loan& loan, std::shared_ptr<torch::nn::Module> owner) {
    lent_.push_back({&loan, std::exchange(loan, offer_), std::move(owner)});
  }

  Loan offer_;
  std::vector<Lent> lent_;
};

}  // namespace detail
}  // namespace fulmen

#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include <torch/nn/module.h>

#include <fulmen/base/holders.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {
namespace detail {

/// A module's way to its run.
struct RunLink {
  RunContext* context = nullptr;
  std::vector<LogCall>* diverted_logs = nullptr;  ///< If set, `log` writes here and not to the run.

  [[nodiscard]] RunContext& run() const;
};

}  // namespace detail

/// A `torch::nn::Module` that can log and reach its run. It adds nothing virtual: hooks are ordinary members.
class Module : public torch::nn::Module {
 public:
  using torch::nn::Module::Module;

  /// Records a number, a one-element tensor or a metric. It never waits for a device; outside a run it does nothing.
  void log(std::string_view name, const ScalarValue& value, const LogOptions& options = {}) const;
  template <detail::Unloggable T>
  void log(std::string_view /*name*/, const T& /*value*/, const LogOptions& /*options*/ = {}) const {
    detail::refuse_to_log<T>();
  }

  /// Inside a module `log` hides the logarithm; this overload says so.
  template <class T>
  T log(const T& value) const {
    static_assert(sizeof(T) == 0,
                  "fulmen: log(name, value) records a metric. For the logarithm write torch::log or std::log.");
    return value;
  }

  /// The run that the module is in.
  [[nodiscard]] RunContext& context() const { return link_.value.run(); }

  /// Where the module computes: the device of its parameters, or else the run's.
  [[nodiscard]] c10::Device device() const;

  /// Keeps the values that the module was built from, for checkpoints and loggers.
  void save_hyperparameters(State values);
  /// What `save_hyperparameters` kept, or nothing.
  [[nodiscard]] const State& hparams() const { return hparams_; }

 private:
  friend class AttachedModules;

  detail::NotCopied<detail::RunLink> link_;
  State hparams_;
};

/// An optional base for a data module that wants to reach its run.
class DataModule {
 public:
  /// The run that uses the data module.
  [[nodiscard]] RunContext& context() const { return link_.value.run(); }

 private:
  friend class AttachedModules;

  detail::NotCopied<detail::RunLink> link_;
};

}  // namespace fulmen

#pragma once

#include <cmath>
#include <memory>
#include <string_view>
#include <vector>

#include <torch/nn/module.h>

#include <fulmen/base/holders.hpp>
#include <fulmen/run/context.hpp>

namespace fulmen {
namespace detail {

/// A module's link to its run, which `AttachedModules` sets.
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

/// While it lives, modules can `log` to a run and call `context()`. A run does this for its own module. A strategy
/// needs it for copies that it makes.
class AttachedModules {
 public:
  explicit AttachedModules(RunContext& run) : run_{run} {}
  AttachedModules(const AttachedModules&) = delete;
  AttachedModules& operator=(const AttachedModules&) = delete;
  ~AttachedModules() { detach(); }

  /// Attaches a module with all its submodules, or a data module.
  void attach(torch::nn::Module& root);
  void attach(DataModule& data);

  /// Collects the attached modules' `log` calls in `calls`, as another thread must. Null sends them to the run again.
  void divert_logs(std::vector<LogCall>* calls) noexcept;

  /// Leaves each module as it was before.
  void detach() noexcept;

 private:
  struct Attached {
    detail::RunLink* link;
    detail::RunLink earlier;
    std::shared_ptr<torch::nn::Module> owner;  // a submodule may be replaced during the run
  };

  void attach(detail::RunLink& link, std::shared_ptr<torch::nn::Module> owner);

  RunContext& run_;
  std::vector<Attached> attached_;
};

}  // namespace fulmen

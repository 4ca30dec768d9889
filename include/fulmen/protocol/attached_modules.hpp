#pragma once

#include <memory>
#include <vector>

#include <fulmen/protocol/module.hpp>

namespace fulmen {

/// Lets modules `log` to a run and reach it through `context()`, for as long as it lives. A run does this for its own
/// module. A strategy needs it for copies that it makes.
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

#pragma once

#include <cstdio>
#include <string>

#include <torch/nn/module.h>

#include <fulmen/run/context.hpp>

namespace fulmen {

/// How `ModelSummary` and `summarize` describe a model.
struct ModelSummaryOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count max_depth = 1;         ///< The levels of submodules to list. -1 lists all, and 0 gives only the totals.
  std::FILE* stream = stdout;  ///< Where the callback prints.
};

/// A table of a model's submodules and their parameters.
[[nodiscard]] std::string summarize(const torch::nn::Module& model, const ModelSummaryOptions& options = {});

/// Prints `summarize(model)` when a fit starts.
class ModelSummary {
 public:
  explicit ModelSummary(ModelSummaryOptions options = {});

  void on_fit_start(RunContext& run, const torch::nn::Module& module) const;

 private:
  ModelSummaryOptions options_;
};

}  // namespace fulmen

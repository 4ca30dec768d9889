#pragma once

#include <optional>
#include <utility>
#include <vector>

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/nn/module.h>

namespace fulmen::detail {

/// Puts a module in eval mode, and afterwards gives each submodule the mode that it had.
class EvalMode {
 public:
  explicit EvalMode(torch::nn::Module& module);
  EvalMode(const EvalMode&) = delete;
  EvalMode& operator=(const EvalMode&) = delete;
  ~EvalMode();

 private:
  void remember(torch::nn::Module& module);

  std::vector<std::pair<torch::nn::Module*, bool>> modes_;
};

/// Turns gradients on, even if the caller has them off or is in inference mode.
class GradientsOn {
 public:
  GradientsOn() {
    if (c10::InferenceMode::is_enabled()) inference_.emplace(false);
    if (!c10::GradMode::is_enabled()) grad_.emplace(true);
  }

 private:
  std::optional<c10::InferenceMode> inference_;
  std::optional<c10::AutoGradMode> grad_;
};

/// Keeps some parameters from receiving gradients.
class [[nodiscard]] Frozen {
 public:
  explicit Frozen(const std::vector<at::Tensor>& parameters);
  Frozen(const Frozen&) = delete;
  Frozen& operator=(const Frozen&) = delete;
  ~Frozen();

 private:
  std::vector<at::Tensor> frozen_;
};

}  // namespace fulmen::detail

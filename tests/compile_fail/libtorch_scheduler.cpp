// expect-error: fulmen: LibTorch's schedulers
#include <utility>
#include <vector>

#include <torch/optim/schedulers/step_lr.h>
#include <torch/optim/sgd.h>

#include <fulmen/optim/scheduled.hpp>
#include <fulmen/optim/schedules.hpp>

auto configure_optimizers(const std::vector<at::Tensor>& parameters) {
  torch::optim::SGD optimizer{parameters, 0.1};
#ifdef CORRECTED
  const fulmen::optim::StepLR schedule{{.gamma = 0.5, .step_size = 2}};
#else
  const torch::optim::StepLR schedule{optimizer, 2, 0.5};
#endif
  return fulmen::optim::Scheduled{std::move(optimizer), schedule};
}

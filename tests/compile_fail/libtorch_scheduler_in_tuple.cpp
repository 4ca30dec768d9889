// expect-error: fulmen: LibTorch's schedulers
#include "support/mistakes.hpp"

struct Model : support::Stepping {
  auto configure_optimizers() {
    auto optimizer = std::make_unique<torch::optim::SGD>(parameters(), 0.1);
#ifdef CORRECTED
    return fulmen::optim::Scheduled{std::move(optimizer), fulmen::optim::StepLR { {.step_size = 2} }};
#else
    auto schedule = std::make_unique<torch::optim::StepLR>(*optimizer, 2);
    return std::tuple{std::move(optimizer), std::move(schedule)};
#endif
  }
};

void use(Model& model, support::Tensors& data) { fulmen::Trainer<>{}.fit(model, data); }

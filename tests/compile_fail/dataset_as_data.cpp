// expect-error: fulmen: .*a dataset gives samples.*DataLoader
#include "support/mistakes.hpp"

struct Samples {
  [[nodiscard]] std::size_t size() const { return 4; }
  [[nodiscard]] torch::Tensor get(std::size_t /*index*/) const { return torch::ones(1); }
};

void use(support::Complete& model, const Samples& samples) {
#ifdef CORRECTED
  fulmen::Trainer<>{}.fit(model, fulmen::DataLoader{samples});
#else
  fulmen::Trainer<>{}.fit(model, samples);
#endif
}

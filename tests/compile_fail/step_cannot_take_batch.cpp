// expect-error: fulmen: training_step cannot be called.*type that the data yields
#include "support/mistakes.hpp"

#ifdef CORRECTED
using Data = support::Tensors;
#else
using Data = std::vector<std::pair<torch::Tensor, torch::Tensor>>;
#endif

void use(support::Complete& model, Data& data) { fulmen::Trainer<>{}.fit(model, data); }

#pragma once

#include <torch/nn/module.h>

namespace fulmen {

/// Keeps a module from learning. Its parameters get no gradients, and its layers with running statistics, such as batch
/// norm, are in eval mode. Dropout goes on. The trainer keeps it so, but a `train()` of yours starts the statistics
/// again.
void freeze(torch::nn::Module& module);

/// Undoes `freeze`.
void unfreeze(torch::nn::Module& module);

}  // namespace fulmen

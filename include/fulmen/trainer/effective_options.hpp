#pragma once

#include <fulmen/run/options.hpp>

// From the trainer's options as given to those that the loops obey.

namespace fulmen::detail {

void validate(const TrainerOptions& options);

/// The options as the loops obey them, with the default epoch limit, `overfit_batches` and `fast_dev_run` spelled out.
TrainerOptions effective_options(TrainerOptions options);

}  // namespace fulmen::detail

#pragma once

#include <optional>
#include <string>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/run/scalar_value.hpp>
#include <fulmen/tensor/number.hpp>

namespace fulmen {

// [log-options]
/// What becomes of a logged value.
struct LogOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool add_dataloader_idx = true;         ///< With several loaders, keeps their values apart by a suffix.
  std::optional<Count> batch_size{};      ///< The weight in the epoch's mean. By default, the batch's rows.
  bool logger = true;                     ///< Hands it to the loggers.
  std::optional<bool> on_epoch{};         ///< Reduces it over the epoch and all ranks. The default in evaluation.
  std::optional<bool> on_step{};          ///< Reports it as it is. The default in a training step.
  bool prog_bar = false;                  ///< Chooses it for the progress bar.
  Reduction reduce_fx = Reduction::mean;  ///< How the epoch's values combine.
  bool sync_dist = false;                 ///< Also reduces training's step values over ranks.
};
// [/log-options]

/// One call of `log`, kept for later.
struct LogCall {
  std::string name;    ///< Its first argument.
  ScalarValue value;   ///< Its second, with a copy of any tensor.
  LogOptions options;  ///< Its third.
};

}  // namespace fulmen

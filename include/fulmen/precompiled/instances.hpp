#pragma once

#include <tuple>

#include <fulmen/callbacks/early_stopping.hpp>
#include <fulmen/callbacks/emergency_checkpoints.hpp>
#include <fulmen/callbacks/model_checkpoint.hpp>
#include <fulmen/callbacks/progress_bar.hpp>
#include <fulmen/data/tensor_loader.hpp>
#include <fulmen/loggers/csv_logger.hpp>
#include <fulmen/loggers/tensorboard_logger.hpp>
#include <fulmen/optim/optimizers.hpp>
#include <fulmen/policies/compiled/compiled.hpp>
#include <fulmen/policies/devices/cpu.hpp>
#include <fulmen/policies/devices/single_device.hpp>
#include <fulmen/policies/precision/fp32.hpp>
#include <fulmen/trainer/trainer.hpp>

// Clang keeps instantiated templates in a precompiled header. A fit that is never called leaves there all that does not
// depend on the module: the hooks of the stock classes, the loader and the containers. GCC would only repeat the work.

#ifdef __clang__

namespace fulmen::detail {

struct TypicalModule : Module {
  using Batch = std::tuple<at::Tensor, at::Tensor>;

  at::Tensor training_step(const Batch& batch) { return std::get<0>(batch); }
  void validation_step(const Batch& batch) { log("loss", std::get<0>(batch)); }
  auto configure_optimizers() { return optim::AdamW{parameters()}; }
};

inline void typical_fits(TypicalModule& module, const TypicalModule::Batch& rows) {
  const TensorLoader data{rows};
  Trainer<>{}.with(CsvLogger{""}, EarlyStopping{{}}, TensorBoardLogger{""}).fit(module, data, data);
  Trainer<Cpu, Compiled>{}.with(CheckpointOnSignal{}, ModelCheckpoint{}, ProgressBar{}).fit(module, data, data);
}

}  // namespace fulmen::detail

#endif

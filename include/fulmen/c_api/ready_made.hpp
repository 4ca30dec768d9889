#pragma once

#include <memory>
#include <optional>
#include <utility>

#include <fulmen/c_api/model.hpp>
#include <fulmen/checkpoint/latest_checkpoint.hpp>
#include <fulmen/loggers/csv_logger.hpp>
#include <fulmen/loggers/tensorboard_logger.hpp>
#include <fulmen/policies/compiled/compiled.hpp>
#include <fulmen/policies/devices/cuda.hpp>
#include <fulmen/policies/precision/cast.hpp>
#include <fulmen/policies/precision/fp32.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail {

/// The run that a YAML file describes, under this strategy.
template <class S>
ErasedRun ready_made_run(const char* path, S strategy) {
  const YamlConfig config = read_yaml_config(path);
  AutoDevice device;
  if (config.device == YamlConfig::Device::cpu) device = AutoDevice{Cpu{}};
  if (config.device == YamlConfig::Device::cuda) device = AutoDevice{Cuda{}};
  std::optional<CsvLogger> csv;
  std::optional<TensorBoardLogger> tensorboard;
  if (config.loggers.csv) csv.emplace(config.folder, LoggerOptions{.name = "csv"});
  if (config.loggers.tensorboard) tensorboard.emplace(config.folder, LoggerOptions{.name = "tensorboard"});
  if (config.seed) seed_everything(*config.seed);
  const auto model = std::make_shared<ConfiguredModel>(config);

  const auto in = [&]<class P>(P precision) {
    return erase_types(Trainer<AutoDevice, S, P>{config.trainer, device, std::move(strategy), precision}.with(
                           ModelCheckpoint{config.checkpoints}, std::move(csv), std::move(tensorboard)),
                       model, {.ckpt_path = latest_checkpoint(config.checkpoints.dirpath)});
  };
  ErasedRun run = config.precision == YamlConfig::Precision::float64 ? in(Fp64{}) : in(Fp32{});
  run.module = model->network.get();
  run.check = [&model = *model](const ArrayBatch& batch) { model.check(batch); };
  return run;
}

}  // namespace fulmen::detail

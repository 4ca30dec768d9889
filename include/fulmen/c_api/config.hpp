#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include <fulmen/callbacks/model_checkpoint.hpp>
#include <fulmen/run/options.hpp>

namespace fulmen::detail {

// [config]
/// The YAML file of `fulmen_create`. Paths are relative to it.
struct YamlConfig {
  enum class Activation : std::uint8_t { elu, gelu, relu, silu, tanh };
  enum class Device : std::uint8_t { automatic, cpu, cuda };
  enum class Loss : std::uint8_t { bce_with_logits, cross_entropy, huber, l1, mse };
  enum class Precision : std::uint8_t { float32, float64 };
  enum class Rule : std::uint8_t { adam, adamw, sgd };
  enum class Curve : std::uint8_t { constant, cosine, exponential, step };

  ModelCheckpointOptions checkpoints{.dirpath = {}, .save_last = true};  ///< By default in `folder`.
  Device device = Device::automatic;
  std::filesystem::path folder;  ///< For checkpoints and logs. heat.yaml gets runs/heat.
  struct Loggers {
    bool csv = true;
    bool tensorboard = false;
  } loggers;
  Loss loss = Loss::mse;
  struct Model {
    Activation activation = Activation::relu;  ///< Of a perceptron.
    std::filesystem::path file;                ///< A .pt2 file or TorchScript.
    bool standardize = false;                  ///< Gives a perceptron's inputs a `RunningNorm`.
    std::vector<std::int64_t> widths;          ///< A perceptron's, in place of a file.
  } model;
  struct Optimizer {
    std::array<double, 2> betas{0.9, 0.999};
    double eps = 1e-8;
    double lr = 1e-3;
    double momentum = 0;
    Rule name = Rule::adam;
    std::optional<double> weight_decay;  ///< By default 0, or 0.01 for AdamW.
  } optimizer;
  Precision precision = Precision::float32;
  struct Schedule {  ///< It counts updates.
    double eta_min = 0;
    double gamma = 0;  ///< Required for `exponential` and `step`.
    Curve name = Curve::constant;
    Count step_size = 0;
    std::optional<Count> total_steps;  ///< Of a cosine. By default the trainer's `max_steps`.
    Count warmup_steps = 0;
  } schedule;
  std::optional<std::uint64_t> seed;  ///< For `seed_everything`.
  TrainerOptions trainer;
};
// [/config]

/// Reads and checks the file, and resolves its paths.
YamlConfig read_yaml_config(const char* path);

}  // namespace fulmen::detail

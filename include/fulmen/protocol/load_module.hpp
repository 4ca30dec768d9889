#pragma once

#include <concepts>
#include <filesystem>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/checkpoint/checkpoint_reader.hpp>
#include <fulmen/protocol/call.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/weights/checkpoint_weights.hpp>
#include <fulmen/weights/weights.hpp>

namespace fulmen {
namespace detail {

template <class Model, class... Args>
Model construct_model(const State& checkpoint, Args&&... args) {
  constexpr bool takes_hparams = std::constructible_from<Model, const State&, Args...>;
  constexpr bool does_without = std::constructible_from<Model, Args...>;
  static_assert(takes_hparams || does_without,
                "fulmen: load_from_checkpoint cannot construct this model. Give it a constructor that takes "
                "const fulmen::State& (the hyperparameters), or pass its constructor's arguments after the path.");
  if constexpr (takes_hparams) {
    if (const State* hparams = checkpoint.find("hyper_parameters")) return Model(*hparams, std::forward<Args>(args)...);
  }
  if constexpr (does_without) {
    return Model(std::forward<Args>(args)...);
  } else {
    throw StateError{"it has no hyper_parameters. Call save_hyperparameters in the model's constructor"};
  }
}

}  // namespace detail

/// Builds a model from a fulmen or Lightning checkpoint. It is on the CPU, in train mode, and is constructed as
/// `Model(hyperparameters, args...)` if the checkpoint has some and the model takes them, else as `Model(args...)`.
template <std::derived_from<torch::nn::Module> Model, class... Args>
[[nodiscard]] Model load_from_checkpoint(const std::filesystem::path& path, Args&&... args) try {
  constexpr bool sees_all = is_overridden_v<hooks::on_load_checkpoint, Model>;
  detail::CheckpointReader reader;
  State checkpoint = reader.open(path, /*with_shards=*/sees_all);
  if (sees_all) checkpoint = reader.filled(checkpoint);
  if (const State* hparams = checkpoint.find("hyper_parameters"))
    checkpoint["hyper_parameters"] = reader.filled(*hparams);
  auto model = detail::construct_model<Model>(checkpoint, std::forward<Args>(args)...);
  if constexpr (sees_all) detail::call_hook<hooks::on_load_checkpoint>(model, checkpoint);
  detail::restore_weights(model, checkpoint, reader.fetcher(), /*widens=*/true);
  if constexpr (is_overridden_v<hooks::load_state_dict, Model>) {
    if (const State* saved = checkpoint.find("module"))
      detail::call_hook<hooks::load_state_dict>(model, reader.filled(*saved));
  }
  return model;
} catch (const StateError& error) {
  throw IoError{path, error.what()};
}

}  // namespace fulmen

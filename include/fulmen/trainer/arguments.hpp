#pragma once

#include <type_traits>
#include <utility>

#include <torch/nn/module.h>

#include <fulmen/data/source.hpp>
#include <fulmen/protocol/audit.hpp>
#include <fulmen/run/options.hpp>

// Tells apart what a trainer's functions are given.

namespace fulmen::detail {

/// The module itself, also from behind a `TORCH_MODULE` holder or a pointer.
template <class T>
auto& module_in(T& model) {
  if constexpr (!std::is_base_of_v<torch::nn::Module, T> && requires { *model; }) {
    if (!model) misconfigured("[Trainer] the model is a null pointer or an empty holder. Construct it first.");
    return *model;
  } else {
    return model;
  }
}

template <class T>
using ModuleIn = std::remove_reference_t<decltype(module_in(std::declval<T&>()))>;

template <class T>
concept IsDataModule =
    !BatchSource<T> && !SeveralSources<T> &&
    declares_any<T>(
        hook_list<hooks::train_dataloader, hooks::val_dataloader, hooks::test_dataloader, hooks::predict_dataloader>{});

template <class T>
concept DataArgument = !std::is_same_v<std::remove_cvref_t<T>, RunOptions>;

}  // namespace fulmen::detail

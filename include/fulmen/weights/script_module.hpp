#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/nn/module.h>

#include <fulmen/base/errors.hpp>

namespace fulmen {

/// A TorchScript model as a submodule. Its parameters, buffers and submodules appear under their Python names, so they
/// train, move, are checkpointed and follow `train()` and `eval()`. It starts in the mode in which it was exported.
class ScriptModule : public torch::nn::Module {
 public:
  /// Loads a file of `torch.jit.save` onto the CPU. Such a file is a program: load only those that you trust.
  explicit ScriptModule(const std::filesystem::path& path) : ScriptModule{load_script(path)} {}

  /// Shares the tensors of a model that is already loaded.
  explicit ScriptModule(torch::jit::Module script) : script_{std::move(script)} {
    train(script_.is_training());
    for (const auto& [name, tensor] : script_.named_parameters(false)) {
      register_parameter(name, tensor, tensor.requires_grad());
    }
    for (const auto& [name, tensor] : script_.named_buffers(false)) register_buffer(name, tensor);
    for (const auto& [name, child] : script_.named_children()) {
      nested_.push_back(register_module(name, std::make_shared<ScriptModule>(child)));
    }
    for (const auto& tensors : {buffers(), parameters()}) {
      if (!tensors.empty()) device_probe_ = tensors.front();
    }
  }

  /// Calls `forward`, which must return a tensor.
  template <class... Args>
  at::Tensor forward(Args&&... args) {
    return call("forward", {c10::IValue(std::forward<Args>(args))...}).toTensor();
  }

  /// Calls any exported method, whatever it returns.
  c10::IValue call(const std::string& method, std::vector<c10::IValue> arguments) {
    pass_mode_on();
    const auto input = std::ranges::find_if(arguments, [](const c10::IValue& each) { return each.isTensor(); });
    const at::Tensor& placed = device_probe_.defined() || input == arguments.end() ? device_probe_ : input->toTensor();
    if (placed.defined() && placed.device() != device_) move_attributes(placed.device());
    c10::IValue result = script_.get_method(method)(std::move(arguments));
    take_buffers_back();
    return result;
  }

 private:
  static torch::jit::Module load_script(const std::filesystem::path& path) try {
    return torch::jit::load(path.string(), at::kCPU);
  } catch (...) {
    detail::rethrow_as_io_error(path);
  }

  void pass_mode_on() {
    if (script_.hasattr("training")) script_.setattr("training", is_training());  // a frozen model has no mode
    for (const auto& child : nested_) child->pass_mode_on();
  }

  /// `Module::to` moves only parameters and buffers, not what Python has assigned as `self.table = tensor`.
  void move_attributes(c10::Device device) {
    device_ = device;
    for (const auto& [name, value] : script_.named_attributes(false)) {
      if (named_parameters(false).contains(name) || named_buffers(false).contains(name)) continue;
      if (value.isTensor() || value.isList() || value.isTuple() || value.isGenericDict())
        script_.setattr(name, value.deepcopy(device));
    }
    for (const auto& child : nested_) child->move_attributes(device);
  }

  /// `self.count = self.count + 1` leaves the script with a new tensor, which checkpoints would not see.
  void take_buffers_back() {
    for (const auto& buffer : named_buffers(false)) {
      const c10::IValue present = script_.attr(buffer.key());
      if (!present.isTensor() || present.toTensor().is_same(buffer.value())) continue;
      buffer.value().set_data(present.toTensor());
      script_.setattr(buffer.key(), buffer.value());
    }
    for (const auto& child : nested_) child->take_buffers_back();
  }

  torch::jit::Module script_;
  std::vector<std::shared_ptr<ScriptModule>> nested_;
  at::Tensor device_probe_;  // a parameter or buffer, which shows where the module has been moved
  c10::Device device_ = c10::kCPU;
};

}  // namespace fulmen

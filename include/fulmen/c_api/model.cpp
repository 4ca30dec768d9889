#include <array>
#include <optional>
#include <vector>

#include <torch/nn/modules/linear.h>

#include <fulmen/base/os/input_file.hpp>
#include <fulmen/c_api/arrays.hpp>
#include <fulmen/c_api/model.hpp>
#include <fulmen/config/parse.hpp>
#include <fulmen/formats/checksums.hpp>
#include <fulmen/tensor/guards.hpp>
#include <fulmen/tensor/running_norm.hpp>
#include <fulmen/weights/exported_module.hpp>
#include <fulmen/weights/script_module.hpp>

namespace fulmen::detail {

namespace {

at::Tensor activated(YamlConfig::Activation activation, const at::Tensor& x) {
  using enum YamlConfig::Activation;
  if (activation == elu) return at::elu(x);
  if (activation == gelu) return at::gelu(x);
  if (activation == silu) return at::silu(x);
  return activation == tanh ? x.tanh() : x.relu();
}

}  // namespace

ConfiguredModel::ConfiguredModel(const YamlConfig& config) : config_{config} {
  const auto use = [&](const auto& model) {
    network = model;
    forward = [model](const at::Tensor& x) { return model->forward(x); };
    protect_inputs();
  };
  if (config.model.file.empty()) {
    make_perceptron();
    checksum_ = static_cast<std::int64_t>(config.model.activation);  // the weights' names and shapes show all else
  } else if (config.model.file.extension() == ".pt2") {
    use(std::make_shared<ExportedModule>(config.model.file));
    checksum_ = graph_checksum(config.model.file);
  } else {
    use(std::make_shared<ScriptModule>(config.model.file));
    const InputFile file{config.model.file};
    checksum_ = zip_checksum(file.read(0, file.size()));
  }
  register_module("model", network)->train();
  save_hyperparameters(config_state(config));
}

void ConfiguredModel::make_perceptron() {
  const std::vector<std::int64_t>& widths = config_.model.widths;
  network = std::make_shared<torch::nn::Module>();
  const std::shared_ptr<RunningNormImpl> norm =
      config_.model.standardize ? network->register_module("norm", RunningNorm{widths[0]}) : nullptr;
  std::vector<torch::nn::Linear> layers;
  // The layers are numbered as in an `nn.Sequential` with activations between them.
  for (std::size_t i = 0; i + 1 < widths.size(); ++i)
    layers.emplace_back(network->register_module(std::to_string(2 * i), torch::nn::Linear{widths[i], widths[i + 1]}));
  forward = [norm, layers, activation = config_.model.activation](const at::Tensor& inputs) mutable {
    at::Tensor x = layers[0](norm ? norm->forward(inputs) : inputs);
    for (std::size_t i = 1; i < layers.size(); ++i) x = layers[i](activated(activation, x));
    return x;
  };
}

// A model that works in place on its input must not change the caller's array. Its first call in each mode shows that.
void ConfiguredModel::protect_inputs() {
  const auto writes = std::make_shared<std::array<std::optional<bool>, 2>>();
  forward = [writes, model = network.get(), inner = std::move(forward)](const at::Tensor& inputs) {
    std::optional<bool>& known = (*writes)[model->is_training() ? 1 : 0];
    if (known) return inner(*known ? inputs.clone() : inputs);
    const at::Tensor copy = inputs.clone();
    const auto before = copy._version();
    at::Tensor outputs = inner(copy);
    known = copy._version() != before;
    return outputs;
  };
}

void ConfiguredModel::on_save_checkpoint(State& checkpoint) const { checkpoint["model_checksum"] = checksum_; }

void ConfiguredModel::on_load_checkpoint(const State& checkpoint) const {
  if (const State* saved = checkpoint.find("model_checksum");
      saved != nullptr && saved->as<std::int64_t>() != checksum_)
    misconfigured(
        "the run in '{}' has trained another model than the config names now. Give this one a `folder` of its own, or "
        "delete that.",
        printable(config_.checkpoints.dirpath.string()));
}

void ConfiguredModel::check(const ArrayBatch& batch) {
  const auto& [inputs, targets] = batch;
  const auto is_like = [](const at::Tensor& a, const at::Tensor& b) {
    return b.defined() && a.dtype() == b.dtype() && a.sizes() == b.sizes();
  };
  if (!is_like(inputs, std::get<0>(tried_)) || !is_like(targets, std::get<1>(tried_))) {
    const EvalMode eval{*network};
    const c10::NoGradGuard no_grad;
    const at::Tensor outputs = tried_on(inputs.to(device()), forward);
    check_targets(outputs, targets);
    classes_ = targets.dim() < outputs.dim() ? outputs.size(1) : 0;
    tried_ = batch;
  }
  if (classes_ > 0 && !targets.equal(targets.to(at::kLong).clamp(0, classes_ - 1).to(targets.dtype())))
    misconfigured("the labels in `targets` must be whole numbers from 0 to {}, but they range from {} to {}.",
                  classes_ - 1, targets.min().item<double>(), targets.max().item<double>());
}

void ConfiguredModel::check_targets(const at::Tensor& outputs, const at::Tensor& targets) const {
  std::vector<std::int64_t> of_labels = outputs.sizes().vec();
  const bool takes_labels = config_.loss == YamlConfig::Loss::cross_entropy && outputs.dim() >= 2;
  if (takes_labels) of_labels.erase(of_labels.begin() + 1);
  if ((takes_labels && targets.sizes() == of_labels) ||
      (targets.sizes() == outputs.sizes() && targets.is_floating_point()))
    return;
  misconfigured("`targets` must be real numbers with the shape of the model's outputs, {}{}, but its shape is {}.",
                outputs.sizes().vec(), takes_labels ? fmt::format(", or labels with {}", of_labels) : "",
                targets.sizes().vec());
}

at::Tensor ConfiguredModel::loss_of(const ArrayBatch& batch) const {
  using enum YamlConfig::Loss;
  const auto& [inputs, targets] = batch;
  const at::Tensor outputs = forward(inputs);
  if (config_.loss == cross_entropy)
    return at::cross_entropy_loss(outputs, targets.dim() < outputs.dim() ? targets.to(at::kLong) : targets);
  if (config_.loss == bce_with_logits) return at::binary_cross_entropy_with_logits(outputs, targets);
  if (config_.loss == huber) return at::huber_loss(outputs, targets);
  return config_.loss == l1 ? at::l1_loss(outputs, targets) : at::mse_loss(outputs, targets);
}

at::Tensor ConfiguredModel::training_step(const ArrayBatch& batch) {
  at::Tensor loss = loss_of(batch);
  log("train_loss", loss);
  return loss;
}

void ConfiguredModel::validation_step(const ArrayBatch& batch) { log("val_loss", loss_of(batch)); }

ConfiguredModel::Optimizer ConfiguredModel::optimizer() {
  const auto& [betas, eps, lr, momentum, name, decay] = config_.optimizer;
  if (name == YamlConfig::Rule::sgd)
    return optim::SGD{parameters(), {.lr = lr, .momentum = momentum, .weight_decay = decay.value_or(0)}};
  if (name == YamlConfig::Rule::adam)
    return optim::Adam{parameters(), {.betas = betas, .eps = eps, .lr = lr, .weight_decay = decay.value_or(0)}};
  return optim::AdamW{
      parameters(),
      {.betas = betas, .eps = eps, .lr = lr, .weight_decay = decay.value_or(optim::AdamWOptions{}.weight_decay)}};
}

optim::AnySchedule ConfiguredModel::schedule() const {
  const auto& [eta_min, gamma, name, step_size, total_steps, warmup_steps] = config_.schedule;
  if (name == YamlConfig::Curve::constant) return {};
  if (name == YamlConfig::Curve::step) return optim::StepLR{{.gamma = gamma, .step_size = step_size}};
  if (name == YamlConfig::Curve::exponential) return optim::ExponentialLR{{.gamma = gamma}};
  const std::optional<Count> length = total_steps ? total_steps : config_.trainer.max_steps;
  if (!length) misconfigured("a cosine needs its length. Give schedule.total_steps or trainer.max_steps.");
  return optim::WarmupCosineLR{{.eta_min = eta_min, .total_steps = *length, .warmup_steps = warmup_steps}};
}

optim::Scheduled<ConfiguredModel::Optimizer, optim::AnySchedule> ConfiguredModel::configure_optimizers() {
  return {optimizer(), schedule(), {.interval = Interval::step}};
}

}  // namespace fulmen::detail

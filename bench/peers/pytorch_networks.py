"""The networks of support/networks.hpp in PyTorch, as functions of the weights, which spares them nn.Module's calls."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


class Layers:
    """Layers by the names of their weights."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = weights
        self.training = True

    def affine(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, *self.affine(name))

    def stack(self, name: str, x: Tensor, activation: Callable[[Tensor], Tensor]) -> Tensor:
        last = 0
        while f"{name}{last + 1}.weight" in self.weights:
            x = activation(self.linear(f"{name}{last}", x))
            last += 1
        return self.linear(f"{name}{last}", x)

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self.affine(name))

    def batch_norm(self, name: str, x: Tensor) -> Tensor:
        running = self.weights[f"{name}.running_mean"], self.weights[f"{name}.running_var"]
        return functional.batch_norm(x, *running, *self.affine(name), self.training)


def relu_perceptron(net: Layers, inputs: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(net.stack("layer", inputs, torch.relu), labels)


def gelu_perceptron(net: Layers, inputs: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(net.stack("layer", inputs, functional.gelu), labels)


def convolutional(net: Layers, x: Tensor, labels: Tensor) -> Tensor:
    for i in range(2):
        x = functional.max_pool2d(net.batch_norm(f"norm{i}", functional.conv2d(x, *net.affine(f"conv{i}"))).relu(), 2)
    return functional.cross_entropy(net.linear("head", functional.dropout(x.flatten(1), 0.1, net.training)), labels)


def transformer(net: Layers, text: Tensor, labels: Tensor) -> Tensor:
    x = functional.embedding(text, net.weights["tokens.weight"]) + net.weights["positions.weight"]
    q, k, v = net.linear("qkv", net.layer_norm("norm0", x)).view(-1, 16, 3, 4, 8).permute(2, 0, 3, 1, 4).unbind()
    x = x + net.linear("mix", functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
    x = x + net.linear("down", functional.gelu(net.linear("up", net.layer_norm("norm1", x))))
    return functional.cross_entropy(net.linear("head", x).flatten(0, 1), labels.flatten())


def gated(net: Layers, inputs: Tensor, labels: Tensor) -> Tensor:
    x = net.linear("stem", inputs)
    for i in range(2):
        normalised = net.layer_norm(f"norm{i}", x)
        opening = functional.silu(net.linear(f"gate{i}", normalised))
        x = x + net.linear(f"down{i}", opening * net.linear(f"up{i}", normalised))
    return functional.cross_entropy(net.linear("head", x), labels)


def policy(net: Layers, states: Tensor, rollout: Tensor, activation: Callable[[Tensor], Tensor] = torch.tanh) -> Tensor:
    actions, (old_log_probability, advantage, returns) = rollout[:, :-3], rollout[:, -3:].unbind(1)
    log_std = net.weights["log_std"]
    standardised = (actions - net.stack("actor", states, activation)) / log_std.exp()
    log_probability = (-0.5 * standardised.square() - log_std - 0.5 * math.log(math.tau)).sum(1)
    ratio = (log_probability - old_log_probability).exp()
    gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
    value_loss = functional.mse_loss(net.stack("critic", states, activation).squeeze(1), returns)
    entropy = (log_std + 0.5 * math.log(math.tau * math.e)).sum()
    return 0.5 * value_loss - gain - 0.01 * entropy


def recurrent(net: Layers, sequences: Tensor, labels: Tensor) -> Tensor:
    cell = [net.weights[f"cell.{name}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    hidden = torch.zeros(len(sequences), 32)
    for x in sequences.unbind(1):
        hidden = torch.gru_cell(x, hidden, *cell)
    return functional.cross_entropy(net.linear("head", hidden), labels)


def physics_informed(net: Layers, inputs: Tensor, known: Tensor) -> Tensor:
    points = inputs.detach().requires_grad_()

    def gradient(values: Tensor) -> Tensor:
        return torch.autograd.grad(values.sum(), points, create_graph=True)[0]

    u = net.stack("layer", points, torch.tanh).squeeze(1)
    slope = gradient(u)
    laplacian = gradient(slope[:, 0])[:, 0] + gradient(slope[:, 1])[:, 1]
    return functional.mse_loss(u, known[:, 0]) + functional.mse_loss(laplacian, known[:, 1])


NETWORKS: dict[str, Callable[[Layers, Tensor, Tensor], Tensor]] = {
    "tiny": relu_perceptron,
    "mlp": relu_perceptron,
    "odd": gelu_perceptron,
    "conv": convolutional,
    "transformer": transformer,
    "gated": gated,
    "policy": policy,
    "recurrent": recurrent,
    "derivatives": physics_informed,
}

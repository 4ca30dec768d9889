"""The networks of support/networks.hpp in JAX, each in the fastest of the usual ways to write it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

Arrays = dict[str, Array]


def in_jax_layout(name: str, weight: Array) -> Array:
    """Inputs come before outputs, and a convolution's window before both."""
    if name.startswith(("tokens", "positions", "spectrum", "pairs")):
        return weight
    return weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T


@dataclass
class Layers:
    """Layers by the names of their weights. They train if there is a key, and then update `statistics`."""

    weights: Arrays
    statistics: Arrays
    key: Array | None = None

    def linear(self, name: str, x: Array) -> Array:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def stack(self, name: str, x: Array, activation: Callable[[Array], Array]) -> Array:
        last = 0
        while f"{name}{last + 1}.weight" in self.weights:
            x = activation(self.linear(f"{name}{last}", x))
            last += 1
        return self.linear(f"{name}{last}", x)

    def convolution(self, name: str, x: Array, stride: int = 1, padding: int = 0) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        weight = self.weights[f"{name}.weight"]
        if len(weight) == 1:
            y = x @ weight[0, 0]
        else:
            y = jax.lax.conv_general_dilated(x, weight, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=layout)
        return y + self.weights[f"{name}.bias"] if f"{name}.bias" in self.weights else y

    def normalise(self, name: str, x: Array, mean: Array, variance: Array) -> Array:
        scale = jax.lax.rsqrt(variance + 1e-5) * self.weights[f"{name}.weight"]
        return (x - mean) * scale + self.weights[f"{name}.bias"]

    def layer_norm(self, name: str, x: Array) -> Array:
        return self.normalise(name, x, x.mean(-1, keepdims=True), x.var(-1, keepdims=True))

    def batch_norm(self, name: str, x: Array) -> Array:
        names = f"{name}.running_mean", f"{name}.running_var"
        if self.key is None:
            return self.normalise(name, x, *(self.statistics[running] for running in names))
        rows = x.reshape(-1, x.shape[-1])
        moments = rows.mean(0), rows.var(0)
        for running, moment in zip(names, moments, strict=True):
            self.statistics[running] = 0.9 * self.statistics[running] + 0.1 * moment
        return self.normalise(name, x, *moments)

    def dropout(self, x: Array, rate: float) -> Array:
        if self.key is None:
            return x
        self.key, own = jax.random.split(self.key)
        return jnp.where(jax.random.bernoulli(own, 1 - rate, x.shape), x / (1 - rate), 0)


exact_gelu = functools.partial(jax.nn.gelu, approximate=False)


def cross_entropy(logits: Array, labels: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def mean_square(x: Array) -> Array:
    return jnp.square(x).mean()


def max_pool(x: Array) -> Array:
    """By a reshape, since the gradient of `reduce_window` is slow."""
    rows, side = len(x), x.shape[1] // 2
    return x[:, : 2 * side, : 2 * side].reshape(rows, side, 2, side, 2, -1).max((2, 4))


def relu_perceptron(net: Layers, inputs: Array, labels: Array) -> Array:
    return cross_entropy(net.stack("layer", inputs, jax.nn.relu), labels)


def gelu_perceptron(net: Layers, inputs: Array, labels: Array) -> Array:
    return cross_entropy(net.stack("layer", inputs, exact_gelu), labels)


def convolutional(net: Layers, images: Array, labels: Array) -> Array:
    x = images.transpose(0, 2, 3, 1)
    for i in range(2):
        x = max_pool(jax.nn.relu(net.batch_norm(f"norm{i}", net.convolution(f"conv{i}", x))))
    features = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    return cross_entropy(net.linear("head", net.dropout(features, 0.1)), labels)


def transformer(net: Layers, text: Array, labels: Array) -> Array:
    x = (net.weights["tokens.weight"][text] + net.weights["positions.weight"]).reshape(-1, 32)
    q, k, v = jnp.unstack(net.linear("qkv", net.layer_norm("norm0", x)).reshape(-1, 16, 3, 4, 8), axis=2)
    mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(8)), v)
    x = x + net.linear("mix", mixed.reshape(x.shape))
    x = x + net.linear("down", exact_gelu(net.linear("up", net.layer_norm("norm1", x))))
    return cross_entropy(net.linear("head", x), labels.ravel())


def gated(net: Layers, inputs: Array, labels: Array) -> Array:
    x = net.linear("stem", inputs)
    for i in range(2):
        normalised = net.layer_norm(f"norm{i}", x)
        opening = jax.nn.silu(net.linear(f"gate{i}", normalised))
        x = x + net.linear(f"down{i}", opening * net.linear(f"up{i}", normalised))
    return cross_entropy(net.linear("head", x), labels)


def policy(net: Layers, states: Array, rollout: Array, activation: Callable[[Array], Array] = jnp.tanh) -> Array:
    actions, (old_log_probability, advantage, returns) = rollout[:, :-3], jnp.unstack(rollout[:, -3:], axis=1)
    log_std = net.weights["log_std"]
    standardised = (actions - net.stack("actor", states, activation)) / jnp.exp(log_std)
    log_probability = (-0.5 * jnp.square(standardised) - log_std - 0.5 * math.log(math.tau)).sum(1)
    ratio = jnp.exp(log_probability - old_log_probability)
    gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage).mean()
    value_loss = mean_square(net.stack("critic", states, activation)[:, 0] - returns)
    entropy = (log_std + 0.5 * math.log(math.tau * math.e)).sum()
    return 0.5 * value_loss - gain - 0.01 * entropy


def recurrent(net: Layers, sequences: Array, labels: Array) -> Array:
    def cell(hidden: Array, x: Array) -> tuple[Array, None]:
        from_input = jnp.split(x @ net.weights["cell.weight_ih"] + net.weights["cell.bias_ih"], 3, 1)
        from_hidden = jnp.split(hidden @ net.weights["cell.weight_hh"] + net.weights["cell.bias_hh"], 3, 1)
        reset, keep = (jax.nn.sigmoid(from_input[i] + from_hidden[i]) for i in range(2))
        candidate = jnp.tanh(from_input[2] + reset * from_hidden[2])
        return candidate + keep * (hidden - candidate), None

    hidden, _ = jax.lax.scan(cell, jnp.zeros((len(sequences), 32)), sequences.swapaxes(0, 1))
    return cross_entropy(net.linear("head", hidden), labels)


def physics_informed(net: Layers, points: Array, known: Array) -> Array:
    def field(x: Array) -> Array:
        return net.stack("layer", x, jnp.tanh)[..., 0]

    def curvature(axis: int) -> Array:
        along = jnp.zeros_like(points).at[:, axis].set(1)
        return jax.jvp(lambda x: jax.jvp(field, (x,), (along,))[1], (points,), (along,))[1]

    return mean_square(field(points) - known[:, 0]) + mean_square(curvature(0) + curvature(1) - known[:, 1])


NETWORKS: dict[str, Callable[[Layers, Array, Array], Array]] = {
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

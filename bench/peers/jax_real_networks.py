"""The networks of support/real_networks.hpp in JAX, with channels last."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax_networks import Layers, cross_entropy, exact_gelu, max_pool, mean_square, physics_informed, policy


def flattened(x: Array) -> Array:
    return x.transpose(0, 3, 1, 2).reshape(len(x), -1)


def normed(net: Layers, name: str, x: Array, stride: int = 1) -> Array:
    return net.batch_norm(f"{name}norm", net.convolution(name, x, stride, 1))


def tower(net: Layers, boards: Array, moves: Array) -> Array:
    x = jax.nn.relu(normed(net, "stem", boards.transpose(0, 2, 3, 1)))
    for i in range(0, 8, 2):
        x = jax.nn.relu(x + normed(net, f"conv{i + 1}", jax.nn.relu(normed(net, f"conv{i}", x))))
    x = flattened(jax.nn.relu(normed(net, "neck", x)))
    return cross_entropy(net.linear("moves", x), moves) + mean_square(jnp.tanh(net.linear("value", x)) - 0.5)


def atari(net: Layers, frames: Array, known: Array) -> Array:
    x = frames.transpose(0, 2, 3, 1)
    for i, stride in enumerate((4, 2, 1)):
        x = jax.nn.relu(net.convolution(f"conv{i}", x, stride))
    worths = jnp.take_along_axis(net.stack("head", flattened(x), jax.nn.relu), known[:, :1].astype(int), 1)
    return jnp.mean(optax.huber_loss(worths, known[:, 1:]))


def lstm(net: Layers, sequences: Array, actions: Array) -> Array:
    w_ih, w_hh, b_ih, b_hh = (net.weights[f"lstm.{n}_l0"] for n in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))

    def step(state: tuple[Array, Array], given: Array) -> tuple[tuple[Array, Array], Array]:
        i, f, g, o = jnp.split(given + state[0] @ w_hh, 4, 1)
        cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
        return (hidden, cell), hidden

    start = jnp.zeros((len(sequences), 128))
    _, hidden = jax.lax.scan(step, (start, start), sequences.swapaxes(0, 1) @ w_ih + (b_ih + b_hh))
    return cross_entropy(net.linear("head", hidden), actions.T)


def gpt(net: Layers, text: Array, labels: Array) -> Array:
    x = net.dropout(net.weights["tokens.weight"][text] + net.weights["positions.weight"], 0.1).reshape(-1, 128)
    for i in range(4):
        parts = net.linear(f"qkv{i}", net.layer_norm(f"before{i}", x)).reshape(-1, 64, 3, 4, 32)
        q, k, v = jnp.unstack(parts, axis=2)
        scores = jnp.where(jnp.tri(64, dtype=bool), jnp.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(32), -jnp.inf)
        mixed = jnp.einsum("bhqk,bkhd->bqhd", net.dropout(jax.nn.softmax(scores), 0.1), v)
        x = x + net.dropout(net.linear(f"mix{i}", mixed.reshape(x.shape)), 0.1)
        wide = exact_gelu(net.linear(f"up{i}", net.layer_norm(f"between{i}", x)))
        x = x + net.dropout(net.linear(f"down{i}", wide), 0.1)
    return cross_entropy(net.linear("head", net.layer_norm("after", x)), labels.ravel())


def unet(net: Layers, images: Array, clean: Array) -> Array:
    def layer(i: int, x: Array) -> Array:
        x = net.convolution(f"conv{i}", x, padding=1)
        groups = x.reshape(len(x), -1, 8, x.shape[3] // 8)
        mean, variance = (
            m.repeat(groups.shape[3], 1)[:, None, None] for m in (groups.mean((1, 3)), groups.var((1, 3)))
        )
        return jax.nn.silu(net.normalise(f"norm{i}", x, mean, variance))

    def joined(coarse: Array, fine: Array) -> Array:
        return jnp.concatenate([coarse.repeat(2, 1).repeat(2, 2), fine], 3)

    fine = layer(1, layer(0, images.transpose(0, 2, 3, 1)))
    middle = layer(3, layer(2, max_pool(fine)))
    coarse = layer(5, layer(4, max_pool(middle)))
    x = layer(7, joined(layer(6, joined(coarse, middle)), fine))
    return mean_square(net.convolution("head", x) - clean.transpose(0, 2, 3, 1))


def potential(net: Layers, given: Array, forces: Array) -> Array:
    senders, receivers = net.statistics["pairs"]

    def energy(positions: Array) -> Array:
        distances = jnp.linalg.norm(positions[senders] - positions[receivers], axis=1, keepdims=True)
        basis = jnp.sin(distances * (jnp.arange(1, 21) * (math.pi / 8))) / distances
        fade = (jnp.cos(distances * (math.pi / 8)) + 1) * 0.5
        x = jnp.broadcast_to(net.weights["start"], (len(positions), 64))
        for i in range(2):
            messages = x[senders] * (net.stack(f"filter{i}_", basis, jax.nn.silu) * fade)
            x = x + net.stack(f"mix{i}_", jax.ops.segment_sum(messages, receivers, len(x)), jax.nn.silu)
        return net.stack("head", x, jax.nn.silu).sum()

    return mean_square(jax.grad(energy)(given.reshape(-1, 3)) + forces.reshape(-1, 3))


def neural_field(net: Layers, points: Array, values: Array) -> Array:
    return mean_square(net.stack("layer", points, lambda x: jnp.sin(x * 3)) - values)


def pointwise(net: Layers, name: str, x: Array) -> Array:
    return x @ net.weights[f"{name}.weight"][0] + net.weights[f"{name}.bias"]


def fourier_operator(net: Layers, functions: Array, solutions: Array) -> Array:
    x = net.linear("lift", functions)
    for i in range(4):
        spectrum = jax.lax.complex(*jnp.unstack(net.weights[f"spectrum{i}"], axis=3))
        mixed = jnp.einsum("bxi,iox->bxo", jnp.fft.rfft(x, axis=1)[:, :16], spectrum)
        x = exact_gelu(jnp.fft.irfft(mixed, x.shape[1], axis=1) + pointwise(net, f"local{i}", x))
    return mean_square(net.stack("head", x, exact_gelu) - solutions)


def audio(net: Layers, sound: Array, wanted: Array) -> Array:
    """Its convolutions are products of shifted copies, since XLA's dilated ones are slow."""
    x = pointwise(net, "stem", sound.swapaxes(1, 2))
    for i in range(8):
        padded = jnp.pad(x, ((0, 0), (2 << i, 0), (0, 0)))
        windows = jnp.concatenate([padded[:, tap << i :][:, : x.shape[1]] for tap in range(3)], 2)
        both = windows @ net.weights[f"wide{i}.weight"].reshape(48, 32) + net.weights[f"wide{i}.bias"]
        x = x + pointwise(net, f"back{i}", jnp.tanh(both[..., :16]) * jax.nn.sigmoid(both[..., 16:]))
    return mean_square(pointwise(net, "head", x) - wanted.swapaxes(1, 2))


def depthwise(net: Layers, images: Array, labels: Array) -> Array:
    """Its depthwise convolutions are sums of shifted copies, since XLA's grouped ones are slow."""
    x = jax.nn.hard_swish(normed(net, "stem", images.transpose(0, 2, 3, 1), 2))
    for i, stride in enumerate((1, 2, 1, 2, 1)):
        padded, side, weight = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), x.shape[1], net.weights[f"each{i}.weight"]
        taps = [
            padded[:, y : y + side : stride, z : z + side : stride] * weight[y, z, 0]
            for y in range(3)
            for z in range(3)
        ]
        x = jax.nn.hard_swish(net.batch_norm(f"each{i}norm", functools.reduce(jnp.add, taps)))
        x = jax.nn.hard_swish(normed(net, f"across{i}", x))
    return cross_entropy(net.linear("head", x.mean((1, 2))), labels)


REAL_NETWORKS: dict[str, Callable[[Layers, Array, Array], Array]] = {
    "robot": functools.partial(policy, activation=jax.nn.elu),
    "tower": tower,
    "atari": atari,
    "lstm": lstm,
    "gpt": gpt,
    "unet": unet,
    "potential": potential,
    "field": neural_field,
    "fourier": fourier_operator,
    "physics": physics_informed,
    "audio": audio,
    "depthwise": depthwise,
}

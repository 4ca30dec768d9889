"""The networks of support/real_networks.hpp in PyTorch."""

import functools
import math
from collections.abc import Callable

import torch
from pytorch_networks import Layers, physics_informed, policy
from torch import Tensor
from torch.nn import functional


def normed(net: Layers, name: str, x: Tensor, stride: int = 1, groups: int = 1) -> Tensor:
    weight = net.weights[f"{name}.weight"]
    return net.batch_norm(f"{name}norm", functional.conv2d(x, weight, None, stride, weight.shape[2] // 2, 1, groups))


def tower(net: Layers, boards: Tensor, moves: Tensor) -> Tensor:
    x = normed(net, "stem", boards).relu()
    for i in range(0, 8, 2):
        x = (x + normed(net, f"conv{i + 1}", normed(net, f"conv{i}", x).relu())).relu()
    x = normed(net, "neck", x).relu().flatten(1)
    value_loss = (net.linear("value", x).tanh() - 0.5).square().mean()
    return functional.cross_entropy(net.linear("moves", x), moves) + value_loss


def atari(net: Layers, x: Tensor, known: Tensor) -> Tensor:
    for i, stride in enumerate((4, 2, 1)):
        x = functional.conv2d(x, *net.affine(f"conv{i}"), stride).relu()
    worths = net.stack("head", x.flatten(1), torch.relu)
    return functional.smooth_l1_loss(worths.gather(1, known[:, :1].long()), known[:, 1:])


def lstm(net: Layers, sequences: Tensor, actions: Tensor) -> Tensor:
    weights = [net.weights[f"lstm.{name}_l0"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    state = torch.zeros(1, len(sequences), 128)
    hidden = torch.lstm(sequences, (state, state), weights, True, 1, 0.0, net.training, False, True)[0]
    return functional.cross_entropy(net.linear("head", hidden).flatten(0, 1), actions.flatten())


def gpt(net: Layers, text: Tensor, labels: Tensor) -> Tensor:
    rate = 0.1 if net.training else 0.0
    x = functional.dropout(
        functional.embedding(text, net.weights["tokens.weight"]) + net.weights["positions.weight"], rate
    )
    for i in range(4):
        parts = net.linear(f"qkv{i}", net.layer_norm(f"before{i}", x)).view(-1, 64, 3, 4, 32)
        q, k, v = parts.permute(2, 0, 3, 1, 4).unbind()
        mixed = functional.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
        x = x + functional.dropout(net.linear(f"mix{i}", mixed.transpose(1, 2).flatten(2)), rate)
        wide = functional.gelu(net.linear(f"up{i}", net.layer_norm(f"between{i}", x)))
        x = x + functional.dropout(net.linear(f"down{i}", wide), rate)
    return functional.cross_entropy(net.linear("head", net.layer_norm("after", x)).flatten(0, 1), labels.flatten())


def unet(net: Layers, images: Tensor, clean: Tensor) -> Tensor:
    def layer(i: int, x: Tensor) -> Tensor:
        x = functional.conv2d(x, *net.affine(f"conv{i}"), padding=1)
        return functional.silu(functional.group_norm(x, 8, *net.affine(f"norm{i}")))

    def joined(coarse: Tensor, fine: Tensor) -> Tensor:
        return torch.cat([functional.interpolate(coarse, scale_factor=2), fine], 1)

    fine = layer(1, layer(0, images))
    middle = layer(3, layer(2, functional.max_pool2d(fine, 2)))
    coarse = layer(5, layer(4, functional.max_pool2d(middle, 2)))
    x = layer(7, joined(layer(6, joined(coarse, middle)), fine))
    return functional.mse_loss(functional.conv2d(x, *net.affine("head")), clean)


def potential(net: Layers, given: Tensor, forces: Tensor) -> Tensor:
    senders, receivers = net.weights["pairs"]
    positions = given.flatten(0, 1).detach().requires_grad_()
    offsets = positions.index_select(0, senders) - positions.index_select(0, receivers)
    distances = torch.linalg.vector_norm(offsets, dim=1, keepdim=True)
    basis = (distances * (torch.arange(1, 21) * (math.pi / 8))).sin() / distances
    fade = ((distances * (math.pi / 8)).cos() + 1) * 0.5
    x = net.weights["start"].expand(len(positions), 64)
    for i in range(2):
        messages = x.index_select(0, senders) * (net.stack(f"filter{i}_", basis, functional.silu) * fade)
        x = x + net.stack(f"mix{i}_", torch.zeros_like(x).index_add(0, receivers, messages), functional.silu)
    slope = torch.autograd.grad(net.stack("head", x, functional.silu).sum(), positions, create_graph=True)[0]
    return functional.mse_loss(-slope, forces.flatten(0, 1))


def neural_field(net: Layers, points: Tensor, values: Tensor) -> Tensor:
    return functional.mse_loss(net.stack("layer", points, lambda x: (x * 3).sin()), values)


def fourier_operator(net: Layers, functions: Tensor, solutions: Tensor) -> Tensor:
    x = net.linear("lift", functions).transpose(1, 2)
    for i in range(4):
        spectrum = torch.view_as_complex(net.weights[f"spectrum{i}"])
        mixed = torch.einsum("bix,iox->box", torch.fft.rfft(x)[..., :16], spectrum)
        x = functional.gelu(torch.fft.irfft(mixed, x.shape[2]) + functional.conv1d(x, *net.affine(f"local{i}")))
    return functional.mse_loss(net.stack("head", x.transpose(1, 2), functional.gelu), solutions)


def audio(net: Layers, sound: Tensor, wanted: Tensor) -> Tensor:
    x = functional.conv1d(sound, *net.affine("stem"))
    for i in range(8):
        value, gate = functional.conv1d(functional.pad(x, (2 << i, 0)), *net.affine(f"wide{i}"), dilation=1 << i).chunk(
            2, 1
        )
        x = x + functional.conv1d(value.tanh() * gate.sigmoid(), *net.affine(f"back{i}"))
    return functional.mse_loss(functional.conv1d(x, *net.affine("head")), wanted)


def depthwise(net: Layers, images: Tensor, labels: Tensor) -> Tensor:
    x = functional.hardswish(normed(net, "stem", images, 2))
    for i, stride in enumerate((1, 2, 1, 2, 1)):
        x = functional.hardswish(normed(net, f"each{i}", x, stride, x.shape[1]))
        x = functional.hardswish(normed(net, f"across{i}", x))
    return functional.cross_entropy(net.linear("head", x.mean((2, 3))), labels)


REAL_NETWORKS: dict[str, Callable[[Layers, Tensor, Tensor], Tensor]] = {
    "robot": functools.partial(policy, activation=functional.elu),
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

"""PyTorch or Lightning as a contender of the table that comparison.py prints. It answers as comparison.cpp does."""

import functools
import json
import logging
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from pytorch_networks import NETWORKS, Layers
from pytorch_real_networks import REAL_NETWORKS
from safetensors.torch import load_file
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

Loss = Callable[[Tensor, Tensor], Tensor]


class Gathered:
    """Shuffled batches with one index_select per tensor, which is far faster than a DataLoader."""

    def __init__(self, inputs: Tensor, labels: Tensor, batch_size: int) -> None:
        self.inputs, self.labels, self.batch_size = inputs, labels, batch_size

    def __len__(self) -> int:
        return math.ceil(len(self.inputs) / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.split(torch.randperm(len(self.inputs)), self.batch_size):
            yield self.inputs.index_select(0, rows), self.labels.index_select(0, rows)


def loop(optimizer: torch.optim.Optimizer, loss: Loss, batches: Gathered, clip: float) -> None:
    for inputs, labels in batches:
        optimizer.zero_grad()
        loss(inputs, labels).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], clip, foreach=True)
        optimizer.step()


def fit(optimizer: torch.optim.Optimizer, loss: Loss, batches: Gathered, clip: float) -> None:
    import pytorch_lightning  # here, since it takes seconds

    class Module(pytorch_lightning.LightningModule):
        def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
            return loss(*batch)

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return optimizer

    pytorch_lightning.Trainer(accelerator="cpu", barebones=True, gradient_clip_val=clip, max_epochs=1).fit(
        Module(), batches
    )


def convolution_backward_flops(gradient: Any, _: Any, filters: Any, *rest: Any, **__: Any) -> int:
    """PyTorch's own formula overlooks groups."""
    return int(2 * math.prod(gradient) * math.prod(filters[1:]) * sum(rest[-1][:2]))


FORMULAS = {torch.ops.aten.convolution_backward: convolution_backward_flops}


def channels_last(name: str, x: Tensor) -> Tensor:
    is_image = x.ndim == 4 and not name.startswith("spectrum")
    return x.clone(memory_format=torch.channels_last if is_image else torch.contiguous_format)


def main(path: str, workload: str, contender: str) -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    first = load_file(path)
    inputs, labels = first.pop("inputs"), first.pop("labels")
    batch_size, clip = int(first.pop("batch_size")), float(first.pop("clip"))
    net = Layers({name: channels_last(name, value) for name, value in first.items()})
    parameters = [
        w.requires_grad_() for name, w in net.weights.items() if w.is_floating_point() and "running" not in name
    ]
    network = functools.partial((NETWORKS | REAL_NETWORKS)[workload], net)

    def loss(x: Tensor, wanted: Tensor) -> Tensor:
        return network(x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x, wanted)

    step = torch.compile(loss, dynamic=False) if contender == "pytorch-compiled" else loss

    def evaluate() -> float:
        net.training = False
        rows = batch_size * min(max(math.ceil(len(inputs) / batch_size) // 25, 2), 32)
        starts = range(0, rows, batch_size)
        return sum(float(loss(inputs[i : i + batch_size], labels[i : i + batch_size]).item()) for i in starts) / len(
            starts
        )

    def flops() -> int:
        """Those of a step's plain products and convolutions. The counter cannot see into oneDNN's LSTM."""
        with (
            torch.backends.mkldnn.flags(enabled=False),
            FlopCounterMode(display=False, custom_mapping=FORMULAS) as counter,
        ):
            loss(inputs[:batch_size], labels[:batch_size]).backward()
        return int(counter.get_total_flops())

    def microseconds_per_step(batches: Gathered) -> float:
        torch.manual_seed(0)
        net.training = True
        for name, value in first.items():
            net.weights[name].detach().copy_(value)
        optimizer = torch.optim.AdamW(parameters, 1e-3, fused=True)
        before = clock()
        (fit if contender == "lightning" else loop)(optimizer, step, batches, clip)
        return (clock() - before) * 1e6 / len(batches)

    first_loss = evaluate()
    short = 2 * batch_size + len(inputs) % batch_size  # to import, and to compile for both shapes of batch
    microseconds_per_step(Gathered(inputs[:short], labels[:short], batch_size))
    print(json.dumps({"loss": first_loss, "flops": flops() if contender == "pytorch" else 0}), flush=True)
    for _ in sys.stdin:
        microseconds = microseconds_per_step(Gathered(inputs, labels, batch_size))
        print(json.dumps({"microseconds": microseconds, "loss": evaluate()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

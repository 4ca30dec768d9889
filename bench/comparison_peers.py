"""One Python contender of the table that comparison.py prints. It answers as comparison.cpp does."""

import functools
import logging
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

LEARNING_RATE = 1e-3
Loss = Callable[[Tensor, Tensor], Tensor]


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(64, 32), nn.Embedding(16, 32)
        self.first_norm, self.qkv, self.mix = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)
        self.second_norm, self.up, self.down = nn.LayerNorm(32), nn.Linear(32, 128), nn.Linear(128, 32)
        self.head = nn.Linear(32, 64)

    def forward(self, text: Tensor) -> Tensor:
        x = self.tokens(text) + self.positions.weight
        q, k, v = self.qkv(self.first_norm(x)).view(-1, 16, 3, 4, 8).permute(2, 0, 3, 1, 4).unbind()
        x = x + self.mix(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        x = x + self.down(functional.gelu(self.up(self.second_norm(x))))
        logits: Tensor = self.head(x)
        return logits.flatten(0, 1)


def network(workload: str, weights: list[Tensor]) -> nn.Module:
    if workload == "transformer":
        return Transformer()
    if workload == "conv":
        blocks = [(nn.Conv2d(n, m, 3), nn.BatchNorm2d(m), nn.ReLU(), nn.MaxPool2d(2)) for n, m in ((1, 8), (8, 16))]
        return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Dropout(0.1), nn.Linear(400, 10))
    layers = [layer for w in weights[::2] for layer in (nn.Linear(w.shape[1], w.shape[0]), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Gathered:
    """Shuffled batches with one index_select per tensor, which is far faster than a DataLoader."""

    def __init__(self, inputs: Tensor, labels: Tensor, batch_size: int) -> None:
        self.inputs, self.labels, self.batch_size = inputs, labels, batch_size

    def __len__(self) -> int:
        return math.ceil(len(self.inputs) / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.split(torch.randperm(len(self.inputs)), self.batch_size):
            yield self.inputs.index_select(0, rows), self.labels.index_select(0, rows)


def loop(model: nn.Module, loss: Loss, batches: Any, tuned: bool) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=tuned or None)
    for inputs, labels in batches:
        optimizer.zero_grad()
        torch.autograd.backward(loss(inputs, labels))
        optimizer.step()


def fit(model: nn.Module, loss: Loss, batches: Any, tuned: bool) -> None:
    import pytorch_lightning  # here, so that it does not count toward PyTorch's memory

    class Module(pytorch_lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
            value = loss(*batch)
            if not tuned:
                self.log("train_loss", value)
            return value

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), LEARNING_RATE, fused=tuned or None)

    quiet: dict[str, Any] = {"enable_checkpointing": False, "enable_model_summary": False, "enable_progress_bar": False}
    trainer = pytorch_lightning.Trainer(accelerator="cpu", barebones=tuned, logger=False, max_epochs=1, **quiet)
    trainer.fit(Module(), batches)


def main(workload: str, contender: str, path: str) -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    start = torch.load(path, weights_only=True)
    inputs, labels, batch_size = start["inputs"], start["labels"], start["batch_size"]
    model = network(workload, start["weights"])
    for parameter, weight in zip(model.parameters(), start["weights"], strict=True):
        parameter.detach().copy_(weight)
    first = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    def loss(x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(model(x), y.flatten() if workload == "transformer" else y)

    tuned = not contender.endswith("usual")
    step = torch.compile(loss, dynamic=False) if contender == "pytorch-compiled" else loss
    train = functools.partial(fit if contender.startswith("lightning") else loop, model, step, tuned=tuned)
    short = 2 * batch_size + len(inputs) % batch_size
    train(Gathered(inputs[:short], labels[:short], batch_size))  # imports and compiles, for both shapes of batch
    usual = DataLoader(TensorDataset(inputs, labels), batch_size, shuffle=True)
    batches = Gathered(inputs, labels, batch_size) if tuned else usual
    print("ready", flush=True)
    for _ in sys.stdin:
        torch.manual_seed(0)
        model.train().load_state_dict(first)
        before = time.process_time()
        train(batches)
        microseconds = (time.process_time() - before) * 1e6 / len(batches)
        model.eval()
        with torch.no_grad():
            final = sum(loss(inputs[row : row + 16], labels[row : row + 16]).item() for row in range(0, 1024, 16)) / 64
        print(microseconds, final, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

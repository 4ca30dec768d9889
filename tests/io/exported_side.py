"""Python's side of exported_module_test.cpp: `exported_side.py export|check FOLDER`."""

import copy
import json
import sys
import zipfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim
from torch.nn import functional

STEPS = 20


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 4, 3, padding=1, bias=False)
        self.block = nn.Sequential(
            nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.SiLU(inplace=True), nn.Dropout2d(0.2)
        )
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        x = self.stem(x)
        x = x + self.block(x)
        return self.head(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.places = nn.Parameter(torch.randn(5, 8), requires_grad=False)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(5), persistent=False)

    def forward(self, tokens):
        return self.head(self.layer(self.embed(tokens) + self.places, self.mask)) / 8


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 6, num_layers=2, batch_first=True)
        self.head = nn.Linear(6, 2)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1, padding_mode="circular"), nn.GroupNorm(2, 4), nn.GELU())
        self.bottom = nn.Conv2d(4, 4, 3, padding=1)
        self.out = nn.Conv2d(8, 1, 1)

    def forward(self, x):
        fine = self.down(x)
        coarse = functional.interpolate(self.bottom(functional.avg_pool2d(fine, 2)), scale_factor=2, mode="bilinear")
        return self.out(torch.cat([fine, coarse], 1))


class Several(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(3.0))

    def forward(self, rows, pairs):
        with torch.no_grad():
            still = self.scale * 2
        return rows * self.scale + still, {"sums": pairs.view(rows.shape[0], -1).sum(1) / rows.shape[0]}


class Centred(nn.Module):
    def __init__(self, way, persistent=True):
        super().__init__()
        self.way = way
        self.register_buffer("centre", torch.zeros(2), persistent=persistent)

    def forward(self, x):
        mean = x.mean(0)
        if self.way == "assigned":
            self.centre = 0.9 * self.centre + 0.1 * mean
            return x - self.centre
        self.centre.lerp_(mean, 0.1)
        return x - (mean if self.way == "of_batch" else self.centre)


class Branching(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


@torch.library.custom_op("own::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


double.register_fake(torch.empty_like)


class Custom(nn.Module):
    def forward(self, x):
        return double(x)


def models():
    torch.manual_seed(0)
    return {
        "perceptron": (nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 2)), torch.randn(STEPS, 6, 4)),
        "residual": (Residual(), torch.randn(STEPS, 6, 2, 5, 5)),
        "transformer": (Transformer(), torch.randint(11, (STEPS, 6, 5))),
        "lstm": (Recurrent(), torch.randn(STEPS, 6, 4, 3)),
        "spectral": (nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)), torch.randn(STEPS, 6, 4)),
        "unet": (UNet(), torch.randn(STEPS, 6, 1, 8, 8)),
    }


def save(path, model, *examples, shapes=None):
    torch.export.save(torch.export.export(model, examples, dynamic_shapes=shapes), path)


def train(model, inputs, targets, path):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    losses = []
    torch.manual_seed(1)
    for x, y in zip(inputs, targets):
        optimizer.zero_grad()
        losses.append(functional.mse_loss(model(x), y))
        losses[-1].backward()
        optimizer.step()
    results = {"inputs": inputs, "targets": targets, "losses": torch.stack(losses), "answer": model.eval()(inputs[0])}
    results |= {f"weights.{name}": tensor for name, tensor in model.state_dict().items()}
    save_file({name: tensor.detach().clone().contiguous() for name, tensor in results.items()}, path)


def export(folder):
    for name, (model, inputs) in models().items():
        save(folder / f"{name}.pt2", model, inputs[0, :3], shapes=({0: Dim("rows")},))
        targets = torch.randn(STEPS, *copy.deepcopy(model)(inputs[0]).shape)
        wide = inputs.double() if inputs.is_floating_point() else inputs
        train(copy.deepcopy(model).double(), wide, targets.double(), folder / f"{name}64.safetensors")
        train(model, inputs, targets, folder / f"{name}32.safetensors")

    rows = Dim("rows", max=100)
    save(folder / "several.pt2", Several(), torch.ones(3, 2), torch.ones(6), shapes=({0: rows}, {0: 2 * rows}))
    save(folder / "in_eval.pt2", Residual().eval(), torch.ones(2, 2, 5, 5))
    for way in ("assigned", "of_batch", "in_place"):
        save(folder / f"{way}.pt2", Centred(way), torch.ones(3, 2))
    save(folder / "fleeting.pt2", Centred("in_place", persistent=False), torch.ones(3, 2))
    for name, first in {"relu": nn.ReLU(inplace=True), "again": nn.ReLU(inplace=True), "tanh": nn.Tanh()}.items():
        save(folder / f"{name}.pt2", nn.Sequential(first, nn.Linear(2, 1)), torch.ones(3, 2))
    save(folder / "cond.pt2", Branching(), torch.ones(2))
    save(folder / "custom.pt2", Custom(), torch.ones(2))
    torch.save({}, folder / "saved.pt2")
    with zipfile.ZipFile(folder / "perceptron.pt2") as old, zipfile.ZipFile(folder / "newer.pt2", "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith("models/model.json"):
                data = json.dumps(json.loads(data) | {"schema_version": {"major": 9, "minor": 0}})
            new.writestr(name, data)


def check(folder):
    """What fulmen has trained loads into the class that it came from, and answers as Python's own does."""
    for name, (model, inputs) in models().items():
        model.load_state_dict(torch.load(folder / f"{name}.pt"))
        expected = load_file(folder / f"{name}32.safetensors")["answer"]
        torch.testing.assert_close(model.eval()(inputs[0]), expected, rtol=0, atol=1e-4)


{"export": export, "check": check}[sys.argv[1]](Path(sys.argv[2]))

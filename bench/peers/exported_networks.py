"""`exported_networks.py FOLDER` writes the networks of hosts.cpp as .pt2 files."""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = (nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.second(self.first(x).relu())).relu()


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(32, 32)

    def forward(self, x: Tensor) -> Tensor:
        return self.lstm(x)[0]


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down, self.bottom, self.out = (nn.Conv2d(*sizes, 3, padding=1) for sizes in ((4, 16), (16, 16), (32, 4)))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.down(x).relu()
        coarse = functional.interpolate(self.bottom(functional.max_pool2d(fine, 2)).relu(), size=(16, 16))
        return self.out(torch.cat([fine, coarse], 1))


for name, (network, shape) in {
    "perceptron": (
        nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 16)),
        (32, 16),
    ),
    "residual": (Residual(), (8, 16, 12, 12)),
    "transformer": (nn.TransformerEncoderLayer(32, 4, 128, dropout=0), (16, 8, 32)),
    "lstm": (Recurrent(), (16, 16, 32)),
    "unet": (UNet(), (4, 4, 16, 16)),
}.items():
    torch.export.save(torch.export.export(network, (torch.zeros(shape),)), f"{sys.argv[1]}/{name}.pt2")

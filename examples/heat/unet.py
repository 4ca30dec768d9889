"""Writes unet.pt2, an untrained U-Net that takes a plate's temperatures to later ones."""

import torch
from torch import nn


class UNet(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(1, width, 3, padding=1), nn.SiLU())
        self.bottom = nn.Sequential(nn.Conv2d(width, 2 * width, 3, padding=1), nn.SiLU())
        self.up = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.out = nn.Conv2d(2 * width, 1, 3, padding=1)

    def forward(self, plates: torch.Tensor) -> torch.Tensor:
        fine = self.down(plates)
        coarse = self.up(self.bottom(nn.functional.avg_pool2d(fine, 2)))
        return plates + self.out(torch.cat([fine, coarse], 1))


torch.manual_seed(0)
# [export]
model = UNet().train()
example = torch.zeros(2, 1, 32, 32)
program = torch.export.export(model, (example,), dynamic_shapes=({0: torch.export.Dim("plates")},))
torch.export.save(program, "unet.pt2")
# [/export]

"""PyTorch on the work of training.cpp, which starts it. Prints the samples per second of its second epoch."""

import sys
import time
from itertools import pairwise

import torch
from torch import nn


def main(on_gpu: int, batch_size: int, steps: int, is_half: int, *widths: int) -> None:
    device = "cuda" if on_gpu else "cpu"
    place = "cpu" if is_half else device
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    model = nn.Sequential(*layers[:-1]).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    scaler = torch.GradScaler(device, enabled=bool(is_half))
    rows = steps * batch_size
    data = torch.randn(rows, widths[0], device=place), torch.randint(widths[-1], (rows,), device=place)

    def on_device(tensor: torch.Tensor) -> torch.Tensor:
        return tensor if place == device else tensor.pin_memory().to(device, non_blocking=True)

    ends = []
    for _ in range(2):
        for index in torch.randperm(rows, device=place).reshape(-1, batch_size):
            inputs, labels = (on_device(tensor.index_select(0, index)) for tensor in data)
            with torch.autocast(device, torch.float16, enabled=bool(is_half)):
                loss = nn.functional.cross_entropy(model(inputs), labels)
            optimizer.zero_grad()
            torch.autograd.backward(scaler.scale(loss))
            if is_half:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
        if device == "cuda":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())
    print(rows / (ends[1] - ends[0]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Record the rates and momenta of PyTorch's schedulers, for schedules_test.cpp.

Usage: python record_schedules.py schedules.json
"""

import argparse
import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.optim import SGD, Optimizer
from torch.optim import lr_scheduler as lr

STEPS = 14
METRICS = [1.0, 0.9, 0.89, 0.95, 0.88, math.nan, 0.5, 0.6, 0.7, 0.49, 1.2, 1.21, 1.0, 0.8]
MANUAL_STEP, MANUAL_RATE = 3, 0.07  # the cases named "..._changed" set the first group's rate by hand


def warmup_cosine(optimizer: Optimizer) -> lr.LRScheduler:
    warmup = lr.LinearLR(optimizer, start_factor=0.1, total_iters=4)
    return lr.SequentialLR(optimizer, [warmup, lr.CosineAnnealingLR(optimizer, T_max=10, eta_min=0.001)], [4])


CASES: dict[str, Callable[[Optimizer], lr.LRScheduler]] = {
    "step": partial(lr.StepLR, step_size=3, gamma=0.5),
    "step_changed": partial(lr.StepLR, step_size=5),
    "multi_step": partial(lr.MultiStepLR, milestones=[7, 0, 3, 3], gamma=0.5),
    "exponential": partial(lr.ExponentialLR, gamma=0.9),
    "linear": lr.LinearLR,
    "linear_changed": partial(lr.LinearLR, start_factor=0.9, end_factor=0.0, total_iters=7),
    "cosine": partial(lr.CosineAnnealingLR, T_max=4, eta_min=0.001),
    "cosine_changed": partial(lr.CosineAnnealingLR, T_max=6),
    "restarts": partial(lr.CosineAnnealingWarmRestarts, T_0=4, eta_min=0.001),
    "restarts_growing": partial(lr.CosineAnnealingWarmRestarts, T_0=2, T_mult=2),
    "warmup_cosine": warmup_cosine,
    "lambda": partial(lr.LambdaLR, lr_lambda=lambda step: 1 / (1 + step)),
    "one_cycle": partial(lr.OneCycleLR, max_lr=0.2, total_steps=14),
    "one_cycle_three_phase": partial(
        lr.OneCycleLR,
        max_lr=[0.2, 0.4],
        epochs=2,
        steps_per_epoch=7,
        pct_start=0.25,
        anneal_strategy="linear",
        base_momentum=[0.8, 0.7],
        max_momentum=0.9,
        div_factor=10,
        final_div_factor=100,
        three_phase=True,
    ),
    "one_cycle_fixed_momentum": partial(lr.OneCycleLR, max_lr=0.2, total_steps=20, cycle_momentum=False),
    "plateau": partial(lr.ReduceLROnPlateau, factor=0.5, patience=1, threshold=0.05),
    "plateau_max": partial(
        lr.ReduceLROnPlateau,
        mode="max",
        patience=0,
        threshold=0.1,
        threshold_mode="abs",
        cooldown=2,
        min_lr=[0.005, 0.0],
        eps=1e-4,
    ),
}


def record(name: str) -> list[list[float]]:
    """For each step from 0: the rate and momentum of the first group, then of the second."""
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": rate} for rate in (0.1, 0.01)]
    optimizer = SGD(groups, momentum=0.5)
    scheduler = CASES[name](optimizer)

    def row() -> list[float]:
        return [float(f"{group[key]:.13g}") for group in optimizer.param_groups for key in ("lr", "momentum")]

    rows = [row()]
    for step in range(STEPS):
        if name.endswith("_changed") and step == MANUAL_STEP:
            optimizer.param_groups[0]["lr"] = MANUAL_RATE
        optimizer.step()
        if isinstance(scheduler, lr.ReduceLROnPlateau):
            scheduler.step(METRICS[step])
        else:
            scheduler.step()
        rows.append(row())
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description="Record the values of PyTorch's schedulers.")
    parser.add_argument("out", type=Path)
    entries = {
        "torch": torch.__version__,
        "metrics": [None if math.isnan(value) else value for value in METRICS],
        "manual": {"step": MANUAL_STEP, "rate": MANUAL_RATE},
        **{name: record(name) for name in CASES},
    }
    lines = ",\n".join(f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in entries.items())
    parser.parse_args().out.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()

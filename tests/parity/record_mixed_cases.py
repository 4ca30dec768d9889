"""Record Lightning's results for seeded random mixtures of the options of record_lightning_cases.py.

Usage: python record_mixed_cases.py OUT.json [FIRST COUNT]

Case `mixed_N` depends on the seed N alone. Without FIRST and COUNT, it records mixed-cases.json. A mixture
that Lightning refuses, or in which the numbers stop being finite, is left out.
"""

import argparse
import json
import random
from collections.abc import Iterable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from record_lightning_cases import SETUP, Json, Options, kind, run

# Those that show a quirk, and others that together use most arguments and pairs of options.
KEPT_SEEDS = [6, 16, 17, 25, 56, 60, 62, 63, 84, 111, 140, 148, 154, 164, 184, 258]
KEPT_SEEDS += [279, 330, 365, 372, 414, 433, 554, 688, 846, 1066, 1258, 1298, 1316, 1526, 1567, 1627]

# What the dice do not reach.
WOLFE = kind("LBFGS", line_search_fn="strong_wolfe", max_iter=4, max_eval=20)
RARE_CASES = {
    "val_fraction_rounds_down": Options(train_size=100, batch_size=1, val_check_fraction=0.29, max_epochs=1),
    "line_search_too_long": Options(optimizer=WOLFE | {"lr": 30.0}, batch_size=28),
    "line_search_too_short": Options(optimizer=WOLFE | {"lr": 1e-3}, batch_size=28),
    "lbfgs_maximize": Options(optimizer=kind("LBFGS", lr=0.01, max_iter=2, maximize=True), batch_size=28),
}


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def one(self, **choices: list[object]) -> Json:
        """A value for every name."""
        return {name: self.choice(values) for name, values in choices.items()}

    def some(self, **choices: list[object]) -> Json:
        """A value for about half of the names, so that the defaults are compared too."""
        return {name: value for name, value in self.one(**choices).items() if self.chance(0.5)}


def optimizer(dice: Dice) -> Json:
    name = dice.choices(["SGD", "Adam", "AdamW", "LBFGS", "RMSprop", "Adagrad"], [8, 3, 3, 3, 1, 1])[0]
    if name == "SGD":
        arguments = dice.one(lr=[0.02, 0.05, 0.1]) | dice.some(momentum=[0.5, 0.9], weight_decay=[0.01, 0.1])
        if "momentum" in arguments:
            arguments |= dice.choice([{}, {"nesterov": True}, {"dampening": 0.3}])
        return kind(name, **arguments)
    if name == "LBFGS":
        more = dice.some(history_size=[2, 5], line_search_fn=["strong_wolfe"], max_eval=[2, 6], tolerance_change=[1e-3])
        return kind(name, **dice.one(lr=[0.05, 0.2], max_iter=[1, 2, 4]), **more)
    arguments = dice.one(lr=[0.003, 0.02]) | dice.some(eps=[1e-6, 1e-3], weight_decay=[0.0, 0.1])
    if name == "RMSprop":
        return kind(name, **arguments, **dice.some(alpha=[0.9], centered=[True], momentum=[0.5]))
    if name == "Adagrad":
        return kind(name, **arguments, **dice.some(initial_accumulator_value=[0.1], lr_decay=[0.05]))
    return kind(name, **arguments, **dice.some(amsgrad=[True], betas=[[0.8, 0.95]], maximize=[False, False, True]))


def scheduler(dice: Dice) -> Json:
    cycle = dice.one(max_lr=[0.03, 0.1]) | dice.choice([{"total_steps": 60}, {"epochs": 5, "steps_per_epoch": 5}])
    cycle |= dice.some(anneal_strategy=["linear"], base_momentum=[0.0, 0.6], cycle_momentum=[False], div_factor=[5])
    cycle |= dice.some(final_div_factor=[10], max_momentum=[0.9], pct_start=[0.1, 0.45], three_phase=[True])
    plateau = dice.one(factor=[0.5, 0.8], patience=[0, 1, 2], threshold=[1e-4, 0.02, 0.1])
    plateau |= dice.some(cooldown=[1, 2], eps=[1e-3], min_lr=[0.01, [0.002]], mode=["max"], threshold_mode=["abs"])
    return dice.choice(
        [
            kind("StepLR", **dice.one(step_size=[1, 2, 5], gamma=[0.5, 0.9])),
            kind("MultiStepLR", milestones=dice.choices(range(8), k=3), **dice.some(gamma=[0.5])),
            kind("ExponentialLR", gamma=0.9),
            kind("LinearLR", **dice.some(start_factor=[0.1, 1.0], end_factor=[0.0, 0.5], total_iters=[2, 9])),
            kind("CosineAnnealingLR", **dice.one(T_max=[1, 3, 7, 30]), **dice.some(eta_min=[0.001])),
            kind("ConstantLR", **dice.some(factor=[0.5], total_iters=[2])),
            kind("PolynomialLR", **dice.some(power=[2.0], total_iters=[12])),
            *[kind("OneCycleLR", **cycle)] * 2,
            *[kind("ReduceLROnPlateau", **plateau)] * 4,
        ]
    )


def early_stopping(dice: Dice) -> Json:
    arguments = dice.one(patience=[0, 1, 2, 3], min_delta=[0.0, 0.01, 0.05])
    arguments |= dice.some(check_on_train_epoch_end=[False, True], check_finite=[False], strict=[False])
    rare: list[Json] = [{"mode": "max"}, {"stopping_threshold": 0.4}, {"divergence_threshold": 0.42}]
    return arguments | dice.choice([{}, {}, *rare])


def loop(dice: Dice) -> Json:
    options = dice.one(train_size=[13, 24, 28, 37], val_size=[5, 10], batch_size=[3, 4, 7], max_epochs=[2, 3, 4, 6])
    if dice.chance(0.05):
        options |= {"train_size": 100, "batch_size": 1, "limit_train_fraction": 0.29, "max_epochs": 2}
    elif dice.chance(0.3):
        options |= dice.choice([dice.one(limit_train_batches=[1, 3, 5, 50]), dice.one(limit_train_fraction=[0.5, 0.8])])
    if dice.chance(0.5):
        options |= dice.choice(
            [dice.one(val_check_interval=[1, 1, 2, 3]), dice.one(val_check_fraction=[0.1, 0.4, 1.0])]
        )
    if dice.chance(0.3):
        options |= dice.one(check_val_every_n_epoch=[None, None, 2, 3])
    if dice.chance(0.3):
        options |= dice.one(max_steps=[1, 4, 7, 12, 14], max_epochs=[-1, None, 3])
    if dice.chance(0.4):
        options |= {"early_stopping": early_stopping(dice)} | dice.some(min_epochs=[1, 2, 3, 5])
    return options


def mixture(seed: int) -> Options:
    dice = Dice(seed)
    options: Json = loop(dice) | {"optimizer": optimizer(dice)}
    if dice.chance(0.75):
        options |= {"scheduler": scheduler(dice)}
        options |= dice.one(scheduler_interval=["epoch", "step"], scheduler_frequency=[1, 1, 2, 3])
    if dice.chance(0.55):
        schedules: list[object] = [[(1, 2)], [(0, 3), (2, 1)], [(1, 4), (2, 2)]]
        options |= dice.one(accumulate_grad_batches=[2, 3, 5, 20]) if dice.chance(0.7) else {}
        options |= {} if "accumulate_grad_batches" in options else dice.one(accumulation_schedule=schedules)
    if dice.chance(0.35):
        options |= dice.one(gradient_clip_val=[0.0, 0.05, 0.5], gradient_clip_algorithm=["norm", "value"])
    if dice.chance(0.4):
        options["skip_batches"] = sorted(dice.sample(range(8), dice.randint(1, 4)))
    options["precision"] = dice.choices(["32-true", "64-true", "bf16-mixed", "16-mixed"], [4, 2, 1, 3])[0]
    if options["precision"] == "16-mixed" and dice.chance(0.9):
        scaler = dice.one(init_scale=[1000.0, 2.0**16, 2.0**19, 2.0**21], growth_interval=[1, 2, 5])
        options["grad_scaler"] = scaler | dice.some(growth_factor=[1.7, 4.0], backoff_factor=[0.3, 0.25])
    return Options(**options)


def mixtures(seeds: Iterable[int]) -> dict[str, Options]:
    return {f"mixed_{seed}": mixture(seed) for seed in seeds}


def record(table: dict[str, Options], out: Path) -> None:
    cases = []
    for name, options in table.items():
        try:
            cases.append(json.dumps(run(name, options), separators=(",", ":"), allow_nan=False))
        except (MisconfigurationException, ArithmeticError, RuntimeError, TypeError, ValueError) as refusal:
            print(f"{name} is left out: {str(refusal)[:100]}")
    versions = {"pytorch_lightning": version("pytorch_lightning"), "torch": torch.__version__}
    head = json.dumps({"versions": versions, "setup": SETUP, "defaults": asdict(Options())}, separators=(",", ":"))
    out.write_text(head.removesuffix("}") + ',\n"cases":[\n' + ",\n".join(cases) + "\n]}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Record Lightning's results for random mixtures of options.")
    parser.add_argument("out", type=Path)
    parser.add_argument("first", type=int, nargs="?", help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    given = parser.parse_args()
    if given.first is None:
        record(mixtures(KEPT_SEEDS) | RARE_CASES, given.out)
    else:
        record(mixtures(range(given.first, given.first + given.count)), given.out)

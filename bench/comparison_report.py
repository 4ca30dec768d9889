"""The Markdown tables of comparison.py."""

import statistics
from collections.abc import Callable

from comparison_contender import Column, Contender

LABELS = {
    "lightning": "Lightning",
    "pytorch": "PyTorch",
    "pytorch-compiled": "`torch.compile`",
    "jax": "JAX",
    "hand": "LibTorch, by hand",
    "eager": "`SingleDevice`",
    "captured": "`Captured`",
    "compiled": "**`Compiled`**",
}
PEERS = ["pytorch", "pytorch-compiled", "jax"]

Columns = dict[str, Column]  # by workload
Figures = dict[str, float]  # by workload


def each(columns: Columns, name: str, measure: Callable[[Contender], float]) -> Figures:
    return {
        workload: measure(column[name]) for workload, column in columns.items() if name in column and column[name].ran
    }


def times(columns: Columns, name: str) -> Figures:
    return each(columns, name, lambda contender: contender.microseconds)


def best_times(columns: Columns, peers: list[str]) -> Figures:
    found = [times(columns, name) for name in peers]
    return {workload: min(some[workload] for some in found if workload in some) for some in found for workload in some}


def ratios(over: Figures, under: Figures) -> Figures:
    return {workload: over[workload] / under[workload] for workload in over if workload in under}


def times_at_peak(columns: Columns, threads: int) -> Figures:
    """In float64, as physics has it, a vector holds half as many numbers."""
    flops = each(columns, "pytorch", lambda contender: contender.start["flops"])
    peaks = each(columns, "peak", lambda contender: max(turn["gflops"] for turn in contender.turns) * 1e3 * threads)
    return {name: time * (2 if name == "physics" else 1) for name, time in ratios(flops, peaks).items()}


def print_table(corner: str, columns: Columns, figures: list[tuple[str, Figures, str]]) -> None:
    """Each of `figures` has a heading and a format."""
    if figures := [entry for entry in figures if entry[1]]:
        print(f"| {corner} |", " | ".join(heading for heading, _, _ in figures), "|")
        print("|---|" + "---|" * len(figures))
        for name in columns:
            print(
                f"| {name} |",
                " | ".join(format(own[name], form) if name in own else "" for _, own, form in figures),
                "|",
            )
        print()


def print_tables(columns: Columns, unit: str, peers: list[str], threads: int) -> None:
    scale = dict.fromkeys(columns, 1e3 if unit == "ms" else 1)
    compiled = times(columns, "compiled")
    gains = ratios(best_times(columns, peers), compiled)
    against = "The best peer" if len(peers) > 1 else LABELS[peers[0]]
    form = ".1f" if unit == "ms" else ".0f"
    figures = [(label, ratios(times(columns, name), scale), form) for name, label in LABELS.items()]
    figures += [
        (f"{against} ÷ `Compiled`", gains, ".2f"),
        ("Share of the peak", ratios(times_at_peak(columns, threads), compiled), ".0%"),
    ]
    first = each(columns, "compiled", lambda contender: contender.turns[0]["first_microseconds"])
    memory = [each(columns, name, lambda contender: contender.peak_mebibytes) for name in ("compiled", "eager")]
    if unit == "ms":
        figures += [
            ("Memory ÷ `SingleDevice`'s", ratios(*memory), ".2f"),
            ("Recording, in eager steps", ratios(first, times(columns, "eager")), ".1f"),
        ]
    print_table(f"{unit} per step", columns, figures)
    if gains:
        print(f"{against} ÷ `Compiled` is {statistics.geometric_mean(gains.values()):.2f} in the geometric mean.\n")

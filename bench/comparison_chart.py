"""The chart of comparison.py, which the README shows."""

import statistics
from pathlib import Path

import matplotlib
from comparison_report import Columns, ratios, times
from matplotlib.figure import Figure

BARS = {
    "pytorch": "PyTorch",
    "hand": "LibTorch, by hand",
    "eager": "fulmen, SingleDevice",
    "jax": "JAX",
    "compiled": "fulmen, Compiled",
}
OURS = {"eager", "compiled"}


def draw(columns: Columns, path: Path) -> bool:
    """A bar for each contender's speed over PyTorch's, in the geometric mean. False if PyTorch did not run."""
    reference = times(columns, "pytorch")
    speeds = {name: list(ratios(reference, times(columns, name)).values()) for name in BARS}
    means = {name: statistics.geometric_mean(each) for name, each in speeds.items() if 0 < len(each) == len(reference)}
    if not means:
        return False
    figure = Figure(figsize=(7, 2), layout="constrained")
    axes = figure.subplots()
    colours = ["#d97706" if name in OURS else "#9ca3af" for name in means]
    bars = axes.barh([BARS[name] for name in means], list(means.values()), color=colours)
    axes.bar_label(bars, fmt="{:.1f}×", padding=4)
    axes.set_title(f"Training speed on one CPU thread, geometric mean of {len(reference)} networks", fontsize=10)
    axes.margins(x=0.08)
    axes.xaxis.set_visible(False)
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "fulmen"}):  # so that equal figures give an equal file
        figure.savefig(path, format="svg", metadata={"Date": None})
    return True

"""The chart of comparison.py, which the README shows."""

import re
from pathlib import Path

import matplotlib
from comparison_report import PEERS, Columns, best_times, ratios, times
from matplotlib.figure import Figure

BARS = {
    "pytorch": ("PyTorch", "#d1d5db"),
    "pytorch-compiled": ("torch.compile", "#9ca3af"),
    "jax": ("JAX", "#4b5563"),
    "compiled": ("fulmen", "#d97706"),
}


def processor() -> str:
    text = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", text)
    vectors = " (AVX-512)" if " avx512f" in text else " (AVX2)" if " avx2" in text else ""
    return (name[1] if name else "an unknown processor") + vectors


def draw(columns: Columns, threads: int, path: Path) -> bool:
    """For each network, a bar for each contender's speed over the best peer's. False if no peer ran."""
    best = best_times(columns, PEERS)
    if not best:
        return False
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    axes = figure.subplots()
    for place, (name, (label, colour)) in enumerate(BARS.items()):
        speeds = ratios(best, times(columns, name))
        places = [list(best).index(workload) + (place - 1.5) * 0.2 for workload in speeds]
        bars = axes.bar(places, list(speeds.values()), 0.2, color=colour, label=label)
        if name == "compiled":
            axes.bar_label(bars, fmt="{:.1f}×", padding=2, fontsize=9)
    count = f"{threads} thread{'s' * (threads > 1)}"
    axes.set_title(f"Training speed over the best peer's, on {count} of {processor()}", fontsize=10)
    axes.set_xticks(range(len(best)), list(best), fontsize=9)
    axes.margins(x=0.01, y=0.1)
    axes.yaxis.set_visible(False)
    axes.tick_params(bottom=False)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(BARS), frameon=False, fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.hashsalt": "fulmen", "svg.fonttype": "none"}):  # equal figures give an equal file
        figure.savefig(path, format="svg", metadata={"Date": None})
    return True

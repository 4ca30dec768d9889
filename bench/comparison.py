"""Compares fulmen with JAX, PyTorch, Lightning, LibTorch and the core's peak, in Markdown tables and a chart.

Each contender is a process of its own. They share one core and take turns on it, an epoch each, from the same weights.
A time is the median of the turns, in CPU time. The workload `large` gets two cores, and is measured in wall time.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import comparison_chart as chart
import comparison_report as report
from comparison_contender import Column, Contender


@dataclass(frozen=True)
class Workload:
    contenders: frozenset[str]
    threads: int = 1
    replayable: bool = True


# The peak is for perceptrons. Lightning is slow to start and only adds to PyTorch's time, so four workloads suffice.
COMMON = frozenset(report.LABELS) - {"lightning", "peak"}
STRATEGIES = frozenset({"eager", "baseline", "captured", "compiled"})
WORKLOADS = {
    **dict.fromkeys(["tiny", "mlp"], Workload(COMMON | {"lightning", "peak"})),
    **dict.fromkeys(["critic", "odd"], Workload(COMMON | {"peak"})),
    **dict.fromkeys(["conv", "transformer"], Workload(COMMON | {"lightning"})),
    **dict.fromkeys(["gated", "policy", "recurrent", "derivatives"], Workload(COMMON)),
    "item": Workload(STRATEGIES, replayable=False),
    "ragged": Workload(STRATEGIES, replayable=False),
    "large": Workload(frozenset({"eager", "compiled"}), threads=2),
}
SLOW = {"lightning", "pytorch", "pytorch-compiled", "hand"}
CORES = sorted(os.sched_getaffinity(0))
BUILD = Path(__file__).resolve().parent.parent / "build"
PEERS = Path(__file__).with_name("peers")


def command(name: str, workload: str, start: str, options: argparse.Namespace) -> list[str]:
    if name == "jax":
        return [os.environ["FULMEN_JAX_PYTHON"], str(PEERS / "jax_contender.py"), start, workload]
    if name in ("lightning", "pytorch", "pytorch-compiled"):
        return [sys.executable, str(PEERS / "pytorch_contender.py"), start, workload, name]
    return [options.baseline, workload, "captured"] if name == "baseline" else [options.program, workload, name]


def measure(workload: str, options: argparse.Namespace) -> Column:
    threads = WORKLOADS[workload].threads
    if threads > len(CORES):
        print(f"{workload}: its {threads} threads have to share {len(CORES)} core", file=sys.stderr)
    os.sched_setaffinity(0, CORES[-threads:])  # the contenders inherit it
    names = [name for name in options.contenders if name in WORKLOADS[workload].contenders]
    with tempfile.TemporaryDirectory() as folder:
        start = str(Path(folder) / "start.safetensors")
        if not STRATEGIES.issuperset(names):
            subprocess.run([options.program, workload, "write", start], check=True)
        column = {name: Contender(command(name, workload, start, options), threads) for name in names}
    for turn in range(options.turns):
        for name, contender in column.items():
            if name not in SLOW or turn % math.ceil(options.turns / options.slow_turns) == 0:
                contender.take_turn()
    for name, contender in column.items():
        contender.finish()
        if contender.ran:  # the tables take minutes, and leave out the losses
            details = {key: value for key, value in contender.turns[-1].items() if key != "microseconds"}
            print(f"{workload}, {name}: {contender.microseconds:.1f} µs {details}", file=sys.stderr)
    return column


def problems(workload: Workload, column: Column) -> Iterator[str]:
    # torch.compile needs a compiler at run time and has no second derivatives, so it may fail.
    yield from (f"{name} failed" for name, one in column.items() if not one.ran and name != "pytorch-compiled")
    trained = {name: one for name, one in column.items() if one.ran and name != "peak"}
    for name, contender in trained.items():
        if workload.replayable and name in ("captured", "compiled"):
            yield from {f"{name} fell back: {turn['fallback']}" for turn in contender.turns if "fallback" in turn}
            if (share := contender.median("replayed_share")) < 0.5:
                yield f"{name} replayed only {share:.0%} of its steps"
        reference = trained.get("eager") or next(iter(trained.values()))
        first, last = reference.start["loss"], reference.median("loss")
        if not math.isclose(contender.start["loss"], first, rel_tol=1e-4):
            yield f"{name} starts at a loss of {contender.start['loss']:.5f}, not {first:.5f}"
        if not abs(contender.median("loss") - last) <= 0.1 * abs(first - last):  # loosely, since shuffles differ
            yield f"{name} ends at a loss of {contender.median('loss'):.3f}, not near {last:.3f}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench comparison", description=__doc__)
    offered = [name for name in report.LABELS if name != "baseline"]
    usual = [name for name in offered if name != "pytorch-compiled"]
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=offered, default=usual, help="all but pytorch-compiled")
    parser.add_argument("--torch-compile", action="store_true", help="adds pytorch-compiled, which takes minutes")
    parser.add_argument("--baseline", metavar="PROGRAM", help="adds Captured from another build of this benchmark")
    parser.add_argument("--chart", type=Path, default=BUILD / "speed.svg", help="where the SVG chart goes")
    parser.add_argument("--turns", type=int, default=3, help="epochs for each contender")
    parser.add_argument("--slow-turns", type=int, default=1, help="at most so many for PyTorch, Lightning and hand")
    options = parser.parse_args()
    if min(options.turns, options.slow_turns) < 1:
        parser.error("each contender needs at least one turn")
    if options.baseline and not os.access(options.baseline, os.X_OK):
        parser.error(f"{options.baseline} is not a program")
    if "jax" in options.contenders and not os.environ.get("FULMEN_JAX_PYTHON"):
        parser.error("FULMEN_JAX_PYTHON is not set. Run this through ./dev bench.")
    added = {"pytorch-compiled": options.torch_compile, "baseline": options.baseline}
    options.contenders = [name for name in report.LABELS if name in options.contenders or added.get(name)]
    return options


def main() -> int:
    options = parse_options()
    columns = {workload: measure(workload, options) for workload in options.workloads}
    with_peers = {name: column for name, column in columns.items() if "jax" in WORKLOADS[name].contenders}
    report.print_against_peers(with_peers)
    report.print_against_single_device({name: column for name, column in columns.items() if name not in with_peers})
    found = [f"{name}: {problem}" for name, column in columns.items() for problem in problems(WORKLOADS[name], column)]
    for problem in found:
        print(problem, file=sys.stderr)
    if not found and chart.draw(with_peers, options.chart):
        print(f"The chart is in {options.chart}.", file=sys.stderr)
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())

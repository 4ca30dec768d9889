"""Compares fulmen with JAX, PyTorch, Lightning, LibTorch and the core's peak, in Markdown tables and a chart.

Each contender is a process of its own. They share one core and take turns on it, an epoch each, from the same weights.
A time is the median of the turns, in CPU time. With --threads they share that many cores, and it is wall time.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import comparison_chart as chart
import comparison_report as report
from comparison_contender import Column, Contender

REAL = "robot tower atari lstm gpt unet potential field fourier physics audio depthwise".split()  # noqa: SIM905
SMALL = ["tiny", "mlp", "odd", "conv", "transformer", "gated", "policy", "recurrent", "derivatives"]
# Lightning is slow to start and only adds to PyTorch's time. torch.compile has no second derivatives, and fails on an LSTM.
LEFT_OUT = {
    "lightning": {*REAL, *SMALL} - {"tiny", "mlp"},
    "pytorch-compiled": {*SMALL, "lstm", "potential", "physics"},
    "hand": set(REAL),
    "captured": set(REAL),
}
CORES = sorted(os.sched_getaffinity(0))
BUILD = Path(__file__).resolve().parent.parent / "build"
PEERS = Path(__file__).with_name("peers")


def command(name: str, workload: str, start: str, options: argparse.Namespace) -> list[str]:
    if name == "jax":
        return [os.environ["FULMEN_JAX_PYTHON"], str(PEERS / "jax_contender.py"), start, workload]
    if name in ("lightning", "pytorch", "pytorch-compiled"):
        return [sys.executable, str(PEERS / "pytorch_contender.py"), start, workload, name]
    return [options.program, workload, name]


def measure(workload: str, options: argparse.Namespace) -> Column:
    os.sched_setaffinity(0, CORES[-options.threads :])  # the contenders inherit it
    names = [name for name in options.contenders if workload not in LEFT_OUT.get(name, ())]
    with tempfile.TemporaryDirectory() as folder:
        start = str(Path(folder) / "start.safetensors")
        subprocess.run([options.program, workload, "write", start], check=True)
        column = {name: Contender(command(name, workload, start, options), options.threads) for name in names}
    for turn in range(options.turns):
        for name, contender in column.items():
            if turn == 0 or workload in REAL or name not in ("lightning", "pytorch", "hand"):  # those take seconds
                contender.take_turn()
    for name, contender in column.items():
        contender.finish()
        if contender.ran:  # the tables take minutes, and leave out the losses
            print(f"{workload}, {name}: {contender.turns[-1]}", file=sys.stderr)
    return column


def problems(column: Column) -> Iterator[str]:
    # torch.compile needs a compiler at run time, so it may fail.
    yield from (f"{name} failed" for name, one in column.items() if not one.ran and name != "pytorch-compiled")
    trained = {name: one for name, one in column.items() if one.ran and name != "peak"}
    for name, contender in trained.items():
        if name in ("captured", "compiled"):
            yield from {f"{name} fell back: {turn['fallback']}" for turn in contender.turns if "fallback" in turn}
            if (share := contender.median("replayed_share")) < 0.5:
                yield f"{name} replayed only {share:.0%} of its steps"
        reference = trained.get("eager") or next(iter(trained.values()))
        first, last = reference.start["loss"], reference.median("loss")
        if not math.isclose(contender.start["loss"], first, rel_tol=1e-4):
            yield f"{name} starts at a loss of {contender.start['loss']:.5f}, not {first:.5f}"
        if not abs(contender.median("loss") - last) <= 0.1 * max(
            abs(first - last), abs(last)
        ):  # loosely, since shuffles differ
            yield f"{name} ends at a loss of {contender.median('loss'):.3f}, not near {last:.3f}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench comparison", description=__doc__)
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument("--workloads", nargs="+", choices=[*REAL, *SMALL, "real", "small"], default=["real", "small"])
    parser.add_argument("--contenders", nargs="+", choices=[*report.LABELS, "peak"], default=[*report.LABELS, "peak"])
    parser.add_argument("--chart", type=Path, default=BUILD / "speed.svg", help="where the SVG chart goes")
    parser.add_argument("--threads", type=int, default=1, choices=range(1, len(CORES) + 1), metavar="COUNT")
    parser.add_argument("--turns", type=int, default=3, help="epochs for each contender")
    options = parser.parse_args()
    if options.turns < 1:
        parser.error("each contender needs at least one turn")
    if "jax" in options.contenders and not os.environ.get("FULMEN_JAX_PYTHON"):
        parser.error("FULMEN_JAX_PYTHON is not set. Run this through ./dev bench.")
    kinds = {"real": REAL, "small": SMALL}
    options.workloads = [each for name in options.workloads for each in kinds.get(name, [name])]
    return options


def main() -> int:
    options = parse_options()
    columns = {workload: measure(workload, options) for workload in options.workloads}
    real = {name: column for name, column in columns.items() if name in REAL}
    report.print_tables(real, "ms", report.PEERS, options.threads)
    report.print_tables(
        {name: column for name, column in columns.items() if name in SMALL}, "µs", ["jax"], options.threads
    )
    found = [f"{name}: {problem}" for name, column in columns.items() for problem in problems(column)]
    for problem in found:
        print(problem, file=sys.stderr)
    if not found and chart.draw(real, options.threads, options.chart):
        print(f"The chart is in {options.chart}.", file=sys.stderr)
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())

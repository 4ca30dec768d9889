"""Compiles one model with a hand loop and with `fit`, and prints the times and their ratios."""

import argparse
import os
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAMS: dict[str, list[str]] = {
    "hand loop": [str(HERE / "hand_loop.cpp")],
    "hand loop that includes `compile.hpp`": ["-include", "fulmen/compile.hpp", str(HERE / "hand_loop.cpp")],
    "`fit`": [str(HERE / "fit.cpp")],
    "a callback alone": [str(HERE / "callback.cpp")],
}


def cpu_seconds(command: list[str]) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    subprocess.run(command, check=True)
    return used() - before


def seconds_after_edit(source: Path) -> float:
    """The wall time of `./dev try`, which builds the program and runs it."""
    with source.open("a", encoding="utf-8") as text:
        text.write("// edited\n")
    start = time.perf_counter()
    subprocess.run([HERE.parents[1] / "dev", "try", source], cwd=source.parent, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def print_edit_cycle(turns: int) -> None:
    times: dict[str, list[float]] = {"hand_loop.cpp": [], "fit.cpp": []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(HERE, Path(scratch) / "programs"))
        for _ in range(turns + 1):  # the first builds what is built only once
            for name, own in times.items():
                own.append(seconds_after_edit(folder / name))
    hand, fit = (min(own[1:]) for own in times.values())
    print(
        f"After an edit, `./dev try` takes {hand:.1f} s for the hand loop and {fit:.1f} s for `fit`: {fit / hand:.2f} times as long.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench compile_cost", description=__doc__)
    parser.add_argument("--compiler", default=os.environ["CXX"], help="GCC by default; try clang++")
    parser.add_argument("--turns", type=int, default=1, help="the fastest turn counts")
    arguments, _ = parser.parse_known_args()  # the other benchmarks' flags reach this one too
    print_edit_cycle(3 * max(1, arguments.turns))
    flags = subprocess.check_output(["pkg-config", "--cflags", "fulmen"], text=True).split()
    levels = ("-O0", "-O2")
    seconds = {(name, level): float("inf") for level in levels for name in PROGRAMS}
    for _ in range(max(1, arguments.turns)):
        for (name, level), best in seconds.items():
            command = [arguments.compiler, "-std=c++20", level, *flags, "-c", "-o", os.devnull, *PROGRAMS[name]]
            seconds[name, level] = min(best, cpu_seconds(command))

    print(f"| Seconds (ratio) | {' | '.join(f'`{level}`' for level in levels)} |\n|---|---|---|")
    for name in PROGRAMS:
        cells = [f"{seconds[name, at]:.1f} ({seconds[name, at] / seconds['hand loop', at]:.2f})" for at in levels]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

"""Compares fulmen with LibTorch, PyTorch and Lightning, and prints one Markdown table.

Each contender is a process of its own, so that its peak memory is its own. They take turns, an epoch each.
"""

import argparse
import contextlib
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOADS = ["tiny", "mlp", "conv", "transformer"]
IN_PYTHON = {
    "lightning-usual": "Lightning, as usually written",
    "lightning-tuned": "Lightning, tuned",
    "pytorch-usual": "PyTorch, as usually written",
    "pytorch-tuned": "PyTorch, tuned",
    "pytorch-compiled": "PyTorch, tuned, `torch.compile`",
}
IN_CPP = {
    "tutorial": "LibTorch, tutorial loop",
    "hand": "LibTorch, hand loop",
    "eager": "**fulmen, `SingleDevice`**",
    "captured": "**fulmen, `Captured`**",
    "limit": "Limit: by hand, no tensors",
}


class Contender:
    def __init__(self, command: list[str]) -> None:
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1, env=environment
        )
        self.times: list[float] = []
        self.loss = float("nan")
        self.runs = self.answer() == ["ready"]
        with contextlib.suppress(OSError):  # the peak is to be that of training, not of loading the data
            Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def answer(self) -> list[str]:
        assert self.process.stdout
        return str(self.process.stdout.readline()).split()

    def train(self) -> None:
        print(file=self.process.stdin, flush=True)
        answer = self.answer()
        self.runs = bool(answer)
        if self.runs:
            self.times.append(float(answer[0]))
            self.loss = float(answer[1])

    def finish(self) -> str:
        """Ends the process, and returns its cell of the table."""
        status = Path(f"/proc/{self.process.pid}/status")
        peak = re.search(r"VmHWM:\s+(\d+)", status.read_text()) if status.exists() else None
        self.process.communicate()
        if not self.runs:
            return "failed"
        memory = int(peak[1]) // 1024 if peak else "?"
        return f"**{statistics.median(self.times):.0f}** ({self.loss:.2f}; {memory})"


def measure(program: str, workload: str, names: list[str], turns: int, python_turns: int) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        start = str(Path(folder) / "start.pt")
        subprocess.run([program, workload, "write", start], check=True)
        peers = [sys.executable, str(Path(__file__).with_name("comparison_peers.py"))]
        contenders = {
            name: Contender([*peers, workload, name, start] if name in IN_PYTHON else [program, workload, name])
            for name in names
        }
    for turn in range(turns):
        for name, contender in contenders.items():
            if contender.runs and (name in IN_CPP or turn % math.ceil(turns / python_turns) == 0):
                contender.train()
    column = {name: contender.finish() for name, contender in contenders.items()}
    print(f"{workload}: {column}", file=sys.stderr)  # the whole table takes minutes
    return column


def main() -> int:
    labels = IN_PYTHON | IN_CPP
    parser = argparse.ArgumentParser(prog="./dev bench comparison", description=__doc__)
    parser.add_argument("program", help=argparse.SUPPRESS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--contenders", nargs="+", choices=labels, default=list(labels))
    parser.add_argument("--turns", type=int, default=9, help="epochs for each contender in C++")
    parser.add_argument("--python-turns", type=int, default=3, help="at most so many for each in Python")
    options = parser.parse_args()
    if min(options.turns, options.python_turns) < 1:
        parser.error("each contender needs at least one turn")
    columns = [
        measure(options.program, workload, options.contenders, options.turns, options.python_turns)
        for workload in options.workloads
    ]
    print("| µs per step (final loss; peak MiB) |", " | ".join(options.workloads), "|")
    print("|---|" + "---|" * len(columns))
    for name in options.contenders:
        print(f"| {labels[name]} |", " | ".join(column[name] for column in columns), "|")
    # torch.compile needs a C++ compiler at run time, so it may fail through no fault of the project's.
    return int(any(cell == "failed" and name != "pytorch-compiled" for c in columns for name, cell in c.items()))


if __name__ == "__main__":
    sys.exit(main())
